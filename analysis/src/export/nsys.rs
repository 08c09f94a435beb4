//! Runs `nsys export` once, and explains why it failed.

use super::cache::scratch_failed;
use crate::tool;
use slurm_nsys_node::nsys::report_file;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

/// One attempt of one nsys to export one report.
pub struct Attempt<'a> {
    pub nsys: &'a Path,
    pub report: &'a Path,
    /// An empty, private directory for the export.
    pub directory: &'a Path,
    pub timeout: Duration,
}

impl Attempt<'_> {
    /// Returns the path of the export. `format` is a value of `nsys export --type`.
    pub fn export(&self, format: &str) -> Result<PathBuf, String> {
        let (directory, nsys) = (self.directory, self.nsys.display());
        // nsys expands or refuses some file names, and takes others for flags, so it gets a link.
        let link = |real| std::os::unix::fs::symlink(real, directory.join("report.nsys-rep"));
        let linked = self.report.canonicalize().and_then(link);
        linked.map_err(|error| scratch_failed(directory, &error))?;

        let (output, log) = (directory.join("export.out"), directory.join("log"));
        let mut command = Command::new(self.nsys);
        command.args(["export", &format!("--type={format}")]);
        command.args(["--output=export.out", "report.nsys-rep"]);
        match tool::run(&mut command, directory, &log, self.timeout) {
            // nsys does not always notice a full disk.
            _ if tool::is_disk_full(directory) => Err(scratch_failed(directory, &"it is full")),
            Ok(Some(status)) if status.success() && output.is_file() => Ok(output),
            Ok(Some(status)) => {
                Err(self.explain(&tool::error_in_log(&log).unwrap_or(status.to_string())))
            }
            Ok(None) => Err(format!(
                "{nsys} made no progress for {} s. Choose another with --nsys-use, or raise \
                 --timeout.",
                self.timeout.as_secs()
            )),
            Err(error) => Err(format!(
                "cannot run {nsys}: {error}. Choose another with --nsys-use."
            )),
        }
    }

    /// Works out whether the report or nsys is to blame for the `error` that nsys printed.
    fn explain(&self, error: &str) -> String {
        if report_file::is_cut_short(self.report) {
            return "it is corrupt: its end is missing. Copy it again, or profile again.".into();
        }
        let nsys = self.nsys.display();
        let version = tool::version_of(self.nsys, self.directory, self.timeout);
        match (report_file::made_by(self.report), version) {
            (Some(maker), Some(own)) if maker > own => format!(
                "it was made by nsys {maker}, which is newer than the {own} at {nsys}. Pass \
                 --nsys-use with that release or a later one."
            ),
            (_, Some(_)) => format!("it seems corrupt: {nsys} cannot export it (\"{error}\")."),
            (_, None) => {
                format!("{nsys} does not work (\"{error}\"). Choose another with --nsys-use.")
            }
        }
    }
}
