//! Lets srun see how far its step's ranks have got, by their manifests.
//!
//! That works only if srun's host shares the report directory with the nodes.

use crate::sys::{Item, Spank};
use slurm_nsys_job::manifest::{self, Manifest, Outcome, Stage};
use slurm_nsys_job::notice::Code;
use slurm_nsys_job::request::{JobNames, Request};
use std::collections::BTreeSet;
use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub struct Step {
    /// The job, the step and the restart count.
    run: (u32, String, u32),
    /// One of these is the report directory.
    directories: BTreeSet<PathBuf>,
}

impl Step {
    pub fn new(spank: Spank, request: &Request) -> Option<Step> {
        let (job, step) = (
            spank.number(Item::JobId)?,
            spank.number(Item::StepId)?.to_string(),
        );
        let restart = env::var("SLURM_RESTART_COUNT")
            .ok()
            .and_then(|count| count.parse().ok());
        let output = request.output.expand(&JobNames::of_step(job, &step));
        let output = match (output.strip_prefix("~"), env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => output,
        };
        let directories = working_directories()
            .into_iter()
            .map(|base| base.join(&output));
        Some(Step {
            directories: directories.collect(),
            run: (job, step, restart.unwrap_or(0)),
        })
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> {
        let entries = self
            .directories
            .iter()
            .flat_map(|directory| directory.read_dir())
            .flatten();
        entries.flatten().map(|entry| entry.path())
    }

    /// Removes the files by which the ranks have agreed on who prints a line.
    pub fn remove_claims(&self) {
        let start = manifest::claim_prefix(self.run.0, &self.run.1, self.run.2);
        let is_claim = |name: &OsStr| name.as_bytes().starts_with(start.as_bytes());
        for path in self
            .files()
            .filter(|path| path.file_name().is_some_and(is_claim))
        {
            let _ = std::fs::remove_file(path);
        }
    }

    pub fn ranks(&self) -> impl Iterator<Item = Manifest> {
        let manifests = self.files().filter(|path| manifest::is_manifest(path));
        manifests
            .filter_map(|path| manifest::read(&path).ok()?)
            .filter(|rank| (rank.job, rank.step.clone(), rank.restart) == self.run)
    }

    /// Call this once the step has ended. The sweeper may or may not have been there yet.
    pub fn first_killed_rank(&self) -> Option<Manifest> {
        let was_killed = |rank: &Manifest| {
            let is_swept = |code| matches!(code, Code::TaskKilled | Code::TaskKilledWithRawCapture);
            rank.outcome == Outcome::Running
                || rank.notices().iter().any(|notice| is_swept(notice.code))
        };
        // A rank whose program still ran says more about the cause than one that was saving.
        let killed = self.ranks().filter(was_killed);
        killed.min_by_key(|rank| (rank.stage == Stage::Saving, rank.rank))
    }
}

/// SPANK does not tell the value of `--chdir`. So this lists our own directory, and every word that
/// could be that value. A wrong guess has no manifest of our step.
fn working_directories() -> Vec<PathBuf> {
    let words: Vec<_> = env::args_os().collect();
    let value = |pair: &[std::ffi::OsString]| {
        let (word, next) = (pair[0].as_bytes(), pair[1].as_bytes());
        let rest = word.strip_prefix(b"--chdir").or(word.strip_prefix(b"-D"))?;
        let value = if rest.is_empty() {
            next
        } else {
            rest.strip_prefix(b"=").unwrap_or(rest)
        };
        Some(PathBuf::from(OsStr::from_bytes(value)))
    };
    let from_variable = env::var_os("SLURM_REMOTE_CWD").map(PathBuf::from);
    words
        .windows(2)
        .filter_map(value)
        .chain(from_variable)
        .chain([".".into()])
        .collect()
}
