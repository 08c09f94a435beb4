//! Runs `nsys export` once, and explains why it failed.

use super::cache::scratch_failed;
use super::limits;
use crate::{read, tool};
use slurm_nsys_node::nsys::report_file;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::OnceLock;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Export {
    /// An SQLite file with the tables that the reader uses.
    UsedTables,
    AllTables,
    Text,
}

/// An nsys that may export reports.
pub struct Install {
    path: PathBuf,
    /// The output of `nsys export --help`, which tells the flags that this release has.
    help: OnceLock<String>,
}

impl Install {
    pub fn new(path: PathBuf) -> Install {
        Install {
            path,
            help: OnceLock::new(),
        }
    }
}

/// One attempt of one nsys to export one report.
pub struct Attempt<'a> {
    pub install: &'a Install,
    pub report: &'a Path,
    /// An empty, private directory for the export.
    pub directory: &'a Path,
    pub timeout: Duration,
}

impl Attempt<'_> {
    fn hung(&self) -> String {
        format!(
            "{} made no progress for {} s. Choose another with --nsys-use, or raise --timeout.",
            self.install.path.display(),
            self.timeout.as_secs()
        )
    }

    fn flags(&self, export: Export) -> Result<Vec<String>, String> {
        if export == Export::Text {
            return Ok(vec!["--type=text".into()]);
        }
        // Each thread that lacks the help asks for it, so that none waits for another's nsys.
        if self.install.help.get().is_none() {
            let (mut command, log) = (
                Command::new(&self.install.path),
                self.directory.join("help"),
            );
            if let Ok(None) = tool::run(
                command.args(["export", "--help"]),
                self.directory,
                &log,
                self.timeout,
            ) {
                return Err(self.hung());
            }
            let _ = self
                .install
                .help
                .set(String::from_utf8_lossy(&std::fs::read(log).unwrap_or_default()).into());
        }
        let has = |flag: &str| {
            self.install
                .help
                .get()
                .is_some_and(|help| help.contains(flag))
        };
        let mut flags = vec!["--type=sqlite".into()];
        // The stacks of Python samples are exported only as JSON.
        flags.extend(has("--include-json").then(|| "--include-json=true".into()));
        if export == Export::UsedTables && has("--tables") {
            let patterns = Vec::from_iter(read::tables_used().map(|table| format!("^{table}$")));
            flags.push(format!("--tables={}", patterns.join(",")));
        }
        Ok(flags)
    }

    /// Returns the path of the export.
    pub fn export(&self, export: Export) -> Result<PathBuf, String> {
        let (directory, nsys) = (self.directory, self.install.path.display());
        // nsys expands or refuses some file names, and takes others for flags, so it gets a link.
        let link = |real| std::os::unix::fs::symlink(real, directory.join("report.nsys-rep"));
        let linked = self.report.canonicalize().and_then(link);
        linked.map_err(|error| scratch_failed(directory, &error))?;

        let (output, log) = (directory.join("export.out"), directory.join("log"));
        let mut command = Command::new(&self.install.path);
        command.arg("export").args(self.flags(export)?);
        command.args(["--output=export.out", "report.nsys-rep"]);
        match tool::run(&mut command, directory, &log, self.timeout) {
            // nsys does not always notice a full disk.
            _ if tool::is_disk_full(directory) => Err(scratch_failed(directory, &"it is full")),
            Ok(Some(status)) if status.success() && output.is_file() => Ok(output),
            Ok(Some(status)) => Err(self.explain(
                status,
                &tool::error_in_log(&log).unwrap_or(status.to_string()),
            )),
            Ok(None) => Err(self.hung()),
            Err(error) => Err(format!(
                "cannot run {nsys}: {error}. Choose another with --nsys-use."
            )),
        }
    }

    /// Works out whether the report, a limit or nsys is to blame for the `error` that nsys printed.
    fn explain(&self, status: ExitStatus, error: &str) -> String {
        if report_file::is_cut_short(self.report) {
            return "it is corrupt: its end is missing. Copy it again, or profile again.".into();
        }
        let nsys = self.install.path.display();
        let version = tool::version_of(&self.install.path, self.directory, self.timeout);
        match (
            report_file::made_by(self.report),
            version,
            limits::blame(status, error, self.directory),
        ) {
            (Some(maker), Some(own), _) if maker > own => format!(
                "it was made by nsys {maker}, which is newer than the {own} at {nsys}. Pass \
                 --nsys-use with that release or a later one."
            ),
            (.., Some(limit)) => format!("{nsys} failed to export it (\"{error}\"), {limit}"),
            (_, Some(_), None) => {
                format!("it seems corrupt: {nsys} cannot export it (\"{error}\").")
            }
            (_, None, None) => {
                format!("{nsys} does not work (\"{error}\"). Choose another with --nsys-use.")
            }
        }
    }
}
