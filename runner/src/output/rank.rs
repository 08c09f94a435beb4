//! One rank's manifest, files and notices.

use super::directory::ReportDirectory;
use super::printer::Printer;
use super::scratch_place::ScratchPlace;
use crate::sys::Ended;
use slurm_nsys_job::handoff::HostDirectory;
use slurm_nsys_job::manifest::{Manifest, Outcome, Stage};
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_node::files::has_ending;
use slurm_nsys_node::nsys::report_file::{RAW, REPORT};
use slurm_nsys_node::paths::absolute;
use slurm_nsys_protocol::text::say;
use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Says which other ranks probably have the same notice, and so decides who prints it. Every rank
/// records it in its manifest.
#[derive(Clone, Copy)]
pub enum Scope {
    /// The notice is about this rank. It is printed at once with the rank's number, unless another
    /// rank has printed one of its kind.
    Rank,
    /// The notice is printed later, unless the first rank of the node or of the step has it too.
    Node,
    /// The notice comes too late for the first ranks to be compared with. It is printed at once, unless
    /// another rank has printed the same.
    Any,
    /// The notice is certain to concern all ranks, so only the step's first rank prints it.
    Step,
}

#[derive(Default)]
pub struct RankOutput {
    pub manifest: Manifest,
    /// This is `None` until the directory is opened.
    pub directory: Option<ReportDirectory>,
    /// The number of captures that have left a file.
    pub captures: u32,
    pub scratch_place: ScratchPlace,
    printer: Printer,
    has_failed_to_publish: bool,
}

impl RankOutput {
    /// The two ranks are the lowest profiled ones of the step and of this node.
    pub fn new(manifest: Manifest, first_of_step: u32, first_on_node: u32) -> RankOutput {
        let printer = Printer::new(manifest.rank, first_of_step, first_on_node);
        RankOutput {
            manifest,
            printer,
            ..RankOutput::default()
        }
    }

    /// Takes over the output of a runner that has gone.
    pub fn resume(directory: ReportDirectory) -> Option<RankOutput> {
        let mut output = RankOutput {
            manifest: directory.own_manifest()?,
            directory: Some(directory),
            ..RankOutput::default()
        };
        output.count_captures();
        Some(output)
    }

    /// Creates the report directory, and claims this rank's file names in it.
    ///
    /// A task in a container has a `host` directory, and writes to the host's directory of the
    /// wanted name if it can.
    pub fn open_directory(
        &mut self,
        wanted: &Path,
        host: Option<&HostDirectory>,
    ) -> Result<(), Notice> {
        if let Some(host) = host {
            self.scratch_place = ScratchPlace::Container;
            let rest: PathBuf = wanted.components().skip(host.depth).collect();
            let through_descriptor = Path::new("/proc/self/fd")
                .join(host.fd.to_string())
                .join(&rest);
            if let Ok(directory) = ReportDirectory::claim(&through_descriptor, &self.manifest) {
                self.directory =
                    Some(directory.shown_as(host.path.join(rest).components().collect()));
                return Ok(());
            }
        }
        let path = absolute(wanted);
        let directory = ReportDirectory::claim(&path, &self.manifest).map_err(|error| {
            let cause = format!(
                "cannot write reports to {} on {}: {error}.",
                path.display(),
                self.manifest.node
            );
            Notice::new(
                Code::OutputUnwritable,
                cause,
                "Choose another folder with --nsys-output.",
            )
        })?;
        self.directory = Some(directory);

        let device = |path: &Path| path.metadata().map(|file| file.dev()).ok();
        if host.is_some() && device(&path) == device("/".as_ref()) {
            let cause = format!("{} may vanish with the container.", path.display());
            self.warn(
                Scope::Node,
                Notice::new(
                    Code::OutputInContainer,
                    cause,
                    "Give --nsys-output a folder of the host.",
                ),
            );
        }
        Ok(())
    }

    pub fn write_manifest(&mut self) {
        if let Some(directory) = &self.directory
            && let Err(error) = directory.write_manifest(&self.manifest)
        {
            let line = format!(
                "cannot write a manifest on {}: {error}.",
                self.manifest.node
            );
            self.printer
                .print_once_on_node(&self.manifest, &line, &line);
        }
    }

    pub fn enter(&mut self, stage: Stage) {
        self.manifest.stage = stage;
        self.write_manifest();
    }

    /// Copies a file from scratch to the report directory, and returns the path by which this
    /// process reaches the copy.
    pub fn try_to_publish(&mut self, source: &Path, ending: &str) -> io::Result<PathBuf> {
        let directory = self.directory.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let name = directory.publish(source, ending)?;
        self.manifest.files.push(name.clone());
        Ok(directory.path().join(name))
    }

    /// Saves the report of a saved raw capture, and then removes that capture.
    pub fn replace(&mut self, raw: &Path, report: &Path) -> io::Result<()> {
        let directory = self.directory.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let raw_name = raw.file_name().unwrap_or_default().to_string_lossy();
        let middle = raw_name
            .trim_start_matches(&directory.stem)
            .trim_end_matches(RAW[0]);
        let name = directory.publish(report, &format!("{}{}", &middle[1..], REPORT[0]))?;
        if let Some(listed) = self
            .manifest
            .files
            .iter_mut()
            .find(|listed| **listed == raw_name)
        {
            *listed = name;
        }
        self.write_manifest();
        let _ = fs::remove_file(raw);
        Ok(())
    }

    /// Copies a file from scratch to the report directory, and returns its new path. A failure
    /// becomes a notice.
    pub fn publish(&mut self, source: &Path, ending: &str) -> Option<String> {
        let directory = self.directory.as_ref()?;
        match directory.publish(source, ending) {
            Ok(name) => {
                let path = directory.shown.join(&name).display().to_string();
                self.manifest.files.push(name);
                Some(path)
            }
            Err(error) => {
                let cause = format!("cannot write to {}: {error}.", directory.shown.display());
                let notice = Notice::new(
                    Code::OutputUnwritable,
                    cause,
                    self.scratch_place.advice(source),
                );
                // Only the first failure is printed.
                if std::mem::replace(&mut self.has_failed_to_publish, true) {
                    self.manifest.add_notice(notice);
                } else {
                    self.warn(Scope::Rank, notice);
                }
                None
            }
        }
    }

    /// Lists those of the saved files in the manifest that are not listed yet.
    pub fn adopt(&mut self, mut saved: Vec<String>) {
        saved.retain(|name| !self.manifest.files.contains(name));
        self.manifest.files.extend(saved);
        self.count_captures();
    }

    /// A capture can have both a raw file and a report.
    fn count_captures(&mut self) {
        let stems = self
            .results()
            .into_iter()
            .map(|path| Path::new(&path).with_extension(""));
        self.captures = stems.collect::<BTreeSet<_>>().len() as u32;
    }

    /// Returns the paths of the saved files that have one of these endings.
    pub fn paths(&self, endings: &[&str]) -> Vec<String> {
        let Some(directory) = &self.directory else {
            return Vec::new();
        };
        let paths = self
            .manifest
            .files
            .iter()
            .map(|name| directory.shown.join(name));
        paths
            .filter(|path| has_ending(path, endings))
            .map(|path| path.display().to_string())
            .collect()
    }

    /// Returns the paths of the reports and raw captures, oldest first.
    pub fn results(&self) -> Vec<String> {
        self.paths(&[REPORT, RAW].concat())
    }

    /// Sets the manifest's outcome by the files that were saved.
    pub fn set_final_outcome(&mut self) {
        self.manifest.outcome = if !self.paths(REPORT).is_empty() {
            Outcome::Report
        } else if !self.paths(RAW).is_empty() {
            Outcome::Raw
        } else {
            Outcome::NoReport
        };
    }

    /// `ended` is `None` if the program's status was lost.
    pub fn note_program_end(&mut self, ended: Option<Ended>) {
        self.manifest.exit = ended.map(|ended| ended.exit);
        let (code, cause) = match ended {
            Some(ended) if !ended.dumped_core => return,
            Some(_) => (Code::ProgramDumpedCore, "the program dumped core."),
            None => (
                Code::ExitStatusLost,
                "the program's parent was killed, and its exit status is lost. Reporting 1.",
            ),
        };
        self.warn(Scope::Rank, Notice::new(code, cause, ""));
    }

    /// Records a notice in the manifest, and has it printed as its scope says.
    pub fn warn(&mut self, scope: Scope, notice: Notice) {
        match scope {
            Scope::Rank => {
                let line = format!(
                    "rank {} on {}: {notice}",
                    self.manifest.rank, self.manifest.node
                );
                self.printer.print_once_in_step(
                    &self.manifest,
                    self.directory.as_ref(),
                    notice.code,
                    &line,
                );
            }
            Scope::Any => {
                let kind = notice.moved(&self.manifest.node, "any node");
                self.printer.print_once_in_step(
                    &self.manifest,
                    self.directory.as_ref(),
                    kind.to_string(),
                    &notice.to_string(),
                );
            }
            Scope::Step if !self.printer.is_first_of_step() => {}
            Scope::Node | Scope::Step => self.printer.add_pending(notice.clone()),
        }
        self.manifest.add_notice(notice);
    }

    pub fn warn_each(&mut self, scope: Scope, notices: impl IntoIterator<Item = Notice>) {
        for notice in notices {
            self.warn(scope, notice);
        }
    }

    /// Prints the pending notices if the first ranks have already written theirs. It never waits.
    pub fn print_pending_if_ready(&mut self) {
        self.printer
            .print_if_ready(&self.manifest, self.directory.as_ref());
    }

    /// Prints the pending notices, after a short wait for the first ranks if need be.
    pub fn print_pending(&mut self) {
        self.printer.print(&self.manifest, self.directory.as_ref());
    }

    /// Prints the notices about the capture's end, which the first ranks may reach a moment after
    /// us.
    pub fn print_pending_at_the_end(&mut self) {
        self.printer
            .await_same_notices(&self.manifest, self.directory.as_ref());
        self.print_pending();
    }

    /// Prints the pending notices whatever the first ranks have, as those may be killed before they
    /// can print.
    pub fn print_at_once(&mut self) {
        self.printer
            .print_at_once(&self.manifest, self.directory.as_ref());
    }

    /// Has the step's first rank say where the output of `--stats` has gone.
    pub fn tell_where_stats_are(&self, path: Option<String>) {
        if let Some(path) = path.filter(|_| self.printer.is_first_of_step()) {
            say(&format!(
                "the output of --stats is in {path}, and beside it for any other rank."
            ));
        }
    }
}
