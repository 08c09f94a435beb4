//! The manifest, `rankNNNN.json`, records what was asked of one rank, and what came of it. See
//! docs/reports.md.

mod legacy;

use crate::notice::{Code, Notice};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use slurm_nsys_protocol::api::Api;
use slurm_nsys_protocol::sample::Sample;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

pub const FORMAT_VERSION: u32 = 1;
const MAX_BYTES: u64 = 16 << 20;

/// These can stand between a rank's stem and a file's last ending, as in `rank0000.stats.txt`.
pub const MIDDLES: [&str; 3] = ["export", "stats", "nsys-rep"];

/// The consequence that starts a notice about a rank that has no report.
pub const NO_REPORT: &str = "no report";

/// Readers accept missing and unknown fields, so that fields can be added within a version.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub format_version: u32,
    pub job: u32,
    pub step: String,
    /// How often the job was requeued before this run.
    pub restart: u32,
    pub rank: u32,
    /// The number of ranks in the step, or 0 if that is not known.
    pub tasks: u32,
    /// The value of `--nsys-ranks`.
    pub selected: Option<String>,
    /// The policy's limit on the number of profiled ranks.
    pub max_ranks: Option<u32>,
    pub node: String,
    pub program: String,
    /// The program and its arguments, cut short if they are long, and with secrets masked.
    pub command: Vec<String>,
    /// When the rank started, in seconds since 1970.
    pub started: Option<i64>,
    pub job_name: Option<String>,
    /// In a job array, these are the 9 and the 2 of `9_2`.
    pub array_job: Option<u32>,
    pub array_task: Option<u32>,
    /// The UUIDs of the task's GPUs, if they were probed.
    pub gpus: Vec<String>,
    pub nsys: Option<Nsys>,
    pub granted: Option<Granted>,
    pub outcome: Outcome,
    pub stage: Stage,
    /// The latest of Slurm's signals that can be followed by SIGKILL.
    pub interruption: Option<Interruption>,
    /// Whether Slurm has set the task up for MPI, which lets it abort the whole step.
    pub has_pmi: bool,
    pub exit: Option<Exit>,
    /// The names of the rank's files, which are in the manifest's directory.
    pub files: Vec<String>,
    /// Each notice as one line of text. Add to it with [`Manifest::add_notice`].
    pub warnings: Vec<String>,
    /// The same notices in parts. Earlier releases neither write nor update this field, so read it
    /// through [`Manifest::notices`].
    #[serde(rename = "notices")]
    pub stored_notices: Vec<Notice>,
}

impl Manifest {
    /// Returns the directory on the rank's node in which nsys worked.
    pub fn scratch(&self) -> Option<&Path> {
        let output = self
            .nsys
            .as_ref()?
            .arguments
            .iter()
            .find_map(|word| word.strip_prefix("--output="))?;
        Path::new(output).ancestors().nth(2)
    }

    /// Returns whether the node allowed this API to be traced.
    pub fn traces(&self, api: Api) -> bool {
        self.granted
            .as_ref()
            .is_some_and(|granted| granted.traces(api))
    }

    /// Returns one notice for each warning, also for a warning that an earlier release wrote.
    pub fn notices(&self) -> Vec<Notice> {
        let stored = |warning: &str| {
            self.stored_notices
                .iter()
                .find(|notice| notice.to_string() == warning)
        };
        let notice = |warning: &String| {
            stored(warning)
                .cloned()
                .unwrap_or_else(|| legacy::notice(warning))
        };
        self.warnings.iter().map(notice).collect()
    }

    pub fn add_notice(&mut self, notice: Notice) {
        self.warnings.push(notice.to_string());
        self.stored_notices.push(notice);
    }

    pub fn set_notices(&mut self, notices: Vec<Notice>) {
        self.warnings = notices.iter().map(Notice::to_string).collect();
        self.stored_notices = notices;
    }

    pub fn remove_notices(&mut self, code: Code) {
        let mut notices = self.notices();
        notices.retain(|notice| notice.code != code);
        self.set_notices(notices);
    }

    /// Returns the notices, less what stops being true once all of the rank's raw captures have
    /// reports.
    pub fn notices_once_converted(&self) -> Vec<Notice> {
        let revise = |notice: Notice| {
            let code = match notice.code {
                Code::NotConverted => return None,
                Code::NsysFailedWithRawCapture => Code::NsysFailed,
                Code::TaskKilledWithRawCapture => Code::TaskKilled,
                _ => return Some(notice),
            };
            Some(Notice::new(
                code,
                notice.cause.trim_start_matches(&format!("{NO_REPORT}: ")),
                "",
            ))
        };
        self.notices().into_iter().filter_map(revise).collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Nsys {
    pub path: String,
    pub version: String,
    pub arguments: Vec<String>,
}

/// The part of the request that this node allowed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Granted {
    pub trace: Vec<String>,
    pub sample: Sample,
    /// The PCI addresses of the GPUs whose metrics this rank collects.
    #[serde(default)]
    pub gpu_metrics: Vec<String>,
    #[serde(default)]
    pub leases: Vec<String>,
}

impl Granted {
    pub fn traces(&self, api: Api) -> bool {
        self.trace.iter().any(|name| name == api.name())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// The rank is still at work, or was killed before it could say more.
    #[default]
    Running,
    Report,
    /// The rank has left only a raw capture, which is not converted.
    Raw,
    NoReport,
    /// The program ran without nsys.
    Unprofiled,
    /// `--nsys-strict` kept the program from starting.
    Refused,
}

/// How far the rank's runner has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// nsys has not started the program yet.
    Starting,
    Running,
    /// The program has ended, and its capture is being saved.
    Saving,
    Ended,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Interruption {
    /// The task has had SIGTERM.
    Terminated,
    /// The task has had SIGTSTP, and no SIGCONT since.
    Suspended,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match *self {
            Exit::Code(code) => write!(f, "exited with status {code}"),
            Exit::Signal(number) => match nix::sys::signal::Signal::try_from(number) {
                Ok(signal) => write!(f, "was killed by {signal}"),
                Err(_) => write!(f, "was killed by signal {number}"),
            },
        }
    }
}

/// Returns a file's last ending, in lower case.
pub fn ending(path: &Path) -> String {
    path.extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_ascii_lowercase()
}

/// Lists the paths at which the manifest of a rank's file may be. A second window's number, and the
/// first part of some endings, stand between the rank's stem and the last ending.
pub fn paths_for(file: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_ours = |path: &PathBuf| {
        let middle = ending(path);
        middle.parse::<u32>().is_ok() || MIDDLES.contains(&middle.as_str())
    };
    let stems = std::iter::successors(Some(file.to_owned()), move |path| {
        Some(path.with_extension("")).filter(is_ours)
    });
    stems.map(|stem| stem.with_extension("json"))
}

/// Returns the start of the hidden files by which one rank of a run claims a line for all.
pub fn claim_prefix(job: u32, step: &str, restart: u32) -> String {
    format!(".said-{job}.{step}.{restart}-")
}

pub fn is_manifest(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_numbered = name
        .strip_prefix("rank")
        .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    is_numbered && name.ends_with(".json") && !name.ends_with(".export.json") && path.is_file()
}

/// Reads all of the file's fields, also those that this release does not know.
pub fn read_fields(path: &Path) -> Result<serde_json::Value> {
    let mut text = String::new();
    File::open(path)?
        .take(MAX_BYTES)
        .read_to_string(&mut text)?;
    ensure!(
        !text.is_empty(),
        "it is empty: the rank is starting, or its disk was full"
    );
    Ok(serde_json::from_str(text.trim_start_matches('\u{feff}'))?)
}

/// Returns `None` for a JSON file that is not a manifest.
pub fn read(path: &Path) -> Result<Option<Manifest>> {
    let fields = read_fields(path)?;
    let Some(version) = fields["format_version"].as_u64() else {
        return Ok(None);
    };
    ensure!(
        version <= FORMAT_VERSION.into(),
        "it has format version {version}, which takes a later slurm-nsys"
    );
    Ok(Some(serde_json::from_value(fields)?))
}

/// Returns the path and the manifest of the rank that this file belongs to.
pub fn of_file(file: &Path) -> Option<(PathBuf, Manifest)> {
    paths_for(file)
        .filter(|path| is_manifest(path))
        .find_map(|path| Some((path.clone(), read(&path).ok()??)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conversion_takes_back_only_what_it_outdates() {
        let warnings = [
            "no CPU samples on n1.",
            "no report: nsys could not convert its capture. If the raw capture is whole, \
             QdstrmImporter -i x converts it.",
            "no report: nsys lost its agent. To convert the raw capture, run slurm-nsys convert \
             x. See x.log.",
            "the task was killed. If its window had closed by then, QdstrmImporter -i x \
             converts a raw capture.",
        ];
        let mut manifest = Manifest {
            warnings: warnings.map(String::from).into(),
            ..Manifest::default()
        };
        let expected = [
            "no CPU samples on n1.",
            "nsys lost its agent.",
            "the task was killed.",
        ];
        manifest.set_notices(manifest.notices_once_converted());
        assert_eq!(manifest.warnings, expected);
    }

    #[test]
    fn a_conversion_goes_by_codes_whatever_the_wording() {
        let mut manifest = Manifest::default();
        manifest.add_notice(Notice::new(Code::NotConverted, "a.", "B."));
        manifest.add_notice(Notice::new(Code::TaskKilledWithRawCapture, "c.", "D."));
        manifest.add_notice(Notice::new(Code::SamplingReduced, "e.", "F."));
        manifest.set_notices(manifest.notices_once_converted());
        assert_eq!(manifest.warnings, ["c.", "e. F."]);
        assert_eq!(manifest.notices()[0].code, Code::TaskKilled);
    }

    #[test]
    fn a_notice_whose_warning_an_earlier_release_removed_is_gone() {
        let text = r#"{"warnings": ["b. C."], "notices": [
            {"code": "not-converted", "cause": "a."},
            {"code": "of-a-later-release", "cause": "b.", "fix": "C."}
        ]}"#;
        let manifest: Manifest = serde_json::from_str(text).unwrap();
        assert_eq!(manifest.notices(), [Notice::new(Code::Unknown, "b.", "C.")]);
    }
}
