//! `rankNNNN.json`: what was asked of one rank, and what came of it. See docs/reports.md.

use serde::{Deserialize, Serialize};
use slurm_nsys_policy::request::Sample;

pub const FORMAT_VERSION: u32 = 1;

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
    /// How many ranks the step has; 0 if unknown.
    pub tasks: u32,
    /// The value of `--nsys-ranks`.
    pub selected: Option<String>,
    /// The policy's limit.
    pub max_ranks: Option<u32>,
    pub node: String,
    pub program: String,
    /// The UUIDs of the task's GPUs, if they were probed.
    pub gpus: Vec<String>,
    pub nsys: Option<Nsys>,
    pub granted: Option<Granted>,
    pub outcome: Outcome,
    pub exit: Option<Exit>,
    /// Names in the manifest's folder.
    pub files: Vec<String>,
    pub warnings: Vec<String>,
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// Still at work, or killed before it could say more.
    #[default]
    Running,
    Report,
    /// Only the unconverted capture.
    Raw,
    NoReport,
    /// The program ran without nsys.
    Unprofiled,
    /// `--nsys-strict` kept the program from starting.
    Refused,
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
