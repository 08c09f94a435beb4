//! What a runner writes down so that the sweeper can find its data after a SIGKILL.

use super::pins::{DirectoryId, Pins};
use super::rank::RankOutput;
use super::scratch_place::ScratchPlace;
use serde::{Deserialize, Serialize};
use slurm_nsys_job::manifest::Manifest;
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

/// Says where one runner works. A later record of the same rank replaces an earlier one.
///
/// An upgrade can fall between the runner and the sweeper. So stored names stay, and new fields are
/// optional.
#[derive(Serialize, Deserialize)]
pub struct RecoveryRecord {
    /// The report directory.
    #[serde(rename = "folder")]
    pub directory: OsString,
    pub stem: String,
    pub scratch: Option<PathBuf>,
    /// The files that nsys keeps outside of scratch.
    #[serde(rename = "strays")]
    pub leftovers: Vec<PathBuf>,
    /// Whether the results are numbered in the order of their captures.
    pub renumber: bool,
    pub run: Option<Run>,
    /// A time before the first result, by the clock of the report directory's file system.
    pub since: Option<(i64, i64)>,
    /// The report directory, if the runner has pinned it.
    #[serde(rename = "pinned_folder")]
    pub pinned_directory: Option<DirectoryId>,
    /// The parent of scratch, if the runner has pinned it.
    pub pinned_base: Option<DirectoryId>,
    #[serde(default)]
    pub scratch_place: ScratchPlace,
    /// The batch job's output, in which the user will look for the news of a kill.
    pub job_output: Option<OsString>,
}

/// The job, the step and the restart count, which tell one run from another in the same directory.
pub type Run = (u32, String, u32);

pub fn run_of(manifest: &Manifest) -> Run {
    (manifest.job, manifest.step.clone(), manifest.restart)
}

/// The files of one nsys on the node's disk.
#[derive(Clone, Copy)]
pub struct ScratchFiles<'a> {
    pub directory: &'a Path,
    pub leftovers: &'a [PathBuf],
}

/// The memory file that slurmstepd holds, and to which all of the node's runners append.
pub struct RecoveryFile {
    pub file: File,
    /// This is present if the sweeper may not find the runner's directories by their paths.
    pub pins: Option<Pins>,
    pub job_output: Option<OsString>,
}

impl RecoveryFile {
    pub fn append(&self, output: &RankOutput, scratch: Option<ScratchFiles>, renumber: bool) {
        let Some(directory) = &output.directory else {
            return;
        };
        let pin = |path: &Path| self.pins.as_ref()?.pin(path).ok();
        let record = RecoveryRecord {
            directory: directory.shown.clone().into(),
            stem: directory.stem.clone(),
            scratch: scratch.map(|scratch| scratch.directory.into()),
            leftovers: scratch.map_or(Vec::new(), |scratch| scratch.leftovers.into()),
            renumber,
            run: Some(run_of(&output.manifest)),
            since: directory.last_change("json"),
            pinned_directory: pin(directory.path()),
            pinned_base: scratch.and_then(|scratch| pin(scratch.directory.parent()?)),
            scratch_place: output.scratch_place,
            job_output: self.job_output.clone(),
        };
        // The line is written in one call, because other ranks append at the same time.
        if let Ok(line) = serde_json::to_string(&record) {
            let _ = (&self.file).write_all(format!("{line}\n").as_bytes());
        }
    }
}
