//! The ranks and files that an analysis works on.

use super::run::Run;
use crate::text::shown;
use serde::{Deserialize, Serialize};
use slurm_nsys_job::manifest::{Manifest, NO_REPORT};
use slurm_nsys_job::notice::Notice;
use slurm_nsys_node::nsys::report_file;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

/// A file or a directory to analyse.
#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    pub path: PathBuf,
    /// Of a directory that several steps have written to, only the step of this name is wanted.
    pub step: Option<String>,
}

impl Choice {
    pub fn all_of(path: impl Into<PathBuf>) -> Choice {
        Choice {
            path: path.into(),
            step: None,
        }
    }
}

/// Everything that was found under the user's paths.
pub struct Inputs {
    /// Names the paths in a few words.
    pub title: String,
    pub ranks: Vec<RankInput>,
    pub absent: Vec<Absent>,
}

impl Inputs {
    pub fn manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.ranks.iter().filter_map(|rank| rank.manifest.as_ref())
    }

    /// Lists the steps that the manifests are of.
    pub fn runs(&self) -> Vec<Run> {
        let steps = self.ranks.chunk_by(|a, b| a.run == b.run);
        steps
            .filter_map(|ranks| Run::of(ranks.iter().filter_map(|rank| rank.manifest.as_ref())))
            .collect()
    }

    /// Lists the captures of all ranks, each with the index of its rank.
    pub fn captures(&self) -> Vec<(usize, &Capture)> {
        let ranks = self.ranks.iter().enumerate();
        ranks
            .flat_map(|(index, rank)| rank.captures.iter().map(move |one| (index, one)))
            .collect()
    }
}

/// A rank that left a manifest, or a report that belongs to no manifest.
#[derive(Debug, Default)]
pub struct RankInput {
    /// The rank's number, or the file's name. It may have a directory and a step in front of it.
    pub label: String,
    /// Ranks with the same number here are of one step, or else lie in one directory.
    pub run: usize,
    /// The user has named the rank's directory, and not just some of its files.
    pub is_named_whole: bool,
    pub manifest: Option<Manifest>,
    pub captures: Vec<Capture>,
    /// This is set if the rank has no captures, or fewer than its manifest names.
    pub missing: Option<Missing>,
}

/// Says why a rank lacks a capture.
#[derive(Debug)]
pub enum Missing {
    /// The job has said why, in this notice of its manifest.
    Notice(Notice),
    /// The reason was worked out from the manifest and the files.
    Inferred(String),
}

impl fmt::Display for Missing {
    /// Writes the reason alone, for a line that already says that there is no report.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Missing::Notice(notice) => f.write_str(
                notice
                    .to_string()
                    .trim_start_matches(&format!("{NO_REPORT}, as ")),
            ),
            Missing::Inferred(reason) => f.write_str(reason),
        }
    }
}

/// The files of one capture window of one rank. At least one of them is set.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "StoredCapture", into = "StoredCapture")]
pub struct Capture {
    /// So many windows of the rank come before this one. It is 1 for `rank0003.2.nsys-rep`.
    pub window: u32,
    pub report: Option<PathBuf>,
    pub database: Option<PathBuf>,
    /// This is set only for a raw capture that is whole.
    pub raw: Option<PathBuf>,
}

/// A path is stored as bytes, since it need not be UTF-8.
#[derive(Serialize, Deserialize)]
struct StoredCapture(u32, [Option<OsString>; 3]);

impl From<Capture> for StoredCapture {
    fn from(capture: Capture) -> StoredCapture {
        let files = [capture.report, capture.database, capture.raw];
        StoredCapture(capture.window, files.map(|file| file.map(Into::into)))
    }
}

impl From<StoredCapture> for Capture {
    fn from(StoredCapture(window, files): StoredCapture) -> Capture {
        let [report, database, raw] = files.map(|file| file.map(Into::into));
        Capture {
            window,
            report,
            database,
            raw,
        }
    }
}

impl Capture {
    /// Lists all files of the capture, starting with [`Capture::path`].
    pub fn files(&self) -> Vec<&Path> {
        let others = [&self.report, &self.database].into_iter().flatten();
        [self.path()]
            .into_iter()
            .chain(others.map(PathBuf::as_path))
            .collect()
    }

    /// Returns the file by which the user knows this capture.
    pub fn path(&self) -> &Path {
        let files = [
            self.to_convert(),
            self.report.as_deref(),
            self.database.as_deref(),
        ];
        files.into_iter().flatten().next().unwrap_or(Path::new(""))
    }

    /// Returns the raw capture, unless there is an export or a whole report to read instead.
    pub fn to_convert(&self) -> Option<&Path> {
        let has_better = || {
            self.database.is_some()
                || self
                    .report
                    .as_deref()
                    .is_some_and(report_file::is_whole_report)
        };
        self.raw.as_deref().filter(|_| !has_better())
    }

    pub fn shown(&self) -> String {
        shown(self.path())
    }
}

/// Says what there is to read of a rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Report,
    /// The rank has a report with no events.
    Empty,
    /// At least one of the rank's files cannot be read.
    Unreadable,
    #[default]
    NoReport,
    NotSelected,
}

impl State {
    /// Tells whether the rank was to have a report, and has none that can be read whole.
    pub fn is_lost(self) -> bool {
        matches!(self, State::Unreadable | State::NoReport)
    }
}

/// A group of ranks of one step that left no manifest, all for the same reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Absent {
    /// Lists the ranks in the form `0-3,7`.
    pub ranks: String,
    pub count: u32,
    pub state: State,
    pub reason: String,
}
