//! Declares the keys of the policy file, which docs/policy.md explains. No default grants anything.

use super::nodes::NodePattern;
use super::values::{AbsolutePath, DcgmHost, Level, Unit, Version, When};
use serde::Deserialize;
use slurm_nsys_protocol::api::Trace;
use slurm_nsys_protocol::capture::{Convert, MaxSize};
use slurm_nsys_protocol::duration::Seconds;
use slurm_nsys_protocol::gpu::ComputeCapability;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    version: Version,
    /// The site's installations of nsys, with the most preferred one first.
    #[serde(default, rename = "nsys")]
    pub installs: Vec<Install>,
    #[serde(default)]
    pub defaults: Defaults,
    #[serde(default)]
    pub dcgm: Dcgm,
    #[serde(default)]
    pub persistenced: Persistenced,
    #[serde(default)]
    pub nvml: Nvml,
    #[serde(default)]
    pub slurm: Slurm,
    #[serde(default, rename = "rule")]
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Install {
    pub name: Option<String>,
    /// If there is no path, nsys is looked up in the job's PATH.
    pub path: Option<AbsolutePath>,
    pub min_compute_capability: Option<ComputeCapability>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Defaults {
    pub trace: Trace,
    pub scratch: Option<AbsolutePath>,
    pub stop_before_limit: Option<Seconds>,
    pub convert: Convert,
    pub max_size: Option<MaxSize>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Dcgm {
    pub dcgmi: Option<AbsolutePath>,
    pub host: Option<DcgmHost>,
    pub stop_units: Vec<Unit>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Persistenced {
    pub unit: Option<Unit>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Nvml {
    pub library: Option<AbsolutePath>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Slurm {
    pub squeue: Option<AbsolutePath>,
    pub conf: Option<AbsolutePath>,
}

/// One `[[rule]]`. Its first five fields are selectors, and one that is left out matches every job.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    pub users: Option<Vec<String>>,
    pub groups: Option<Vec<String>>,
    pub accounts: Option<Vec<String>>,
    pub partitions: Option<Vec<String>>,
    pub nodes: Option<Vec<NodePattern>>,
    pub allow: Option<bool>,
    pub max_ranks: Option<u32>,
    pub persistenced: bool,
    pub dcgm_pause: When,
    pub gpu_counters: When,
    pub perf_job_level: Option<Level<1>>,
    pub perf_node_level: Option<Level<0>>,
    pub max_lease: Option<Seconds>,
}

const NVML_DIRECTORIES: [&str; 4] = [
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/usr/lib/wsl/lib",
];

impl Policy {
    /// Returns the NVML library that the policy names, or else the first in the usual directories.
    pub fn nvml_library(&self) -> Option<PathBuf> {
        let mut usual = NVML_DIRECTORIES
            .iter()
            .map(|directory| Path::new(directory).join("libnvidia-ml.so.1"));
        self.nvml
            .library
            .as_ref()
            .map(|library| library.path().into())
            .or_else(|| usual.find(|path| path.exists()))
    }

    pub fn dcgmi(&self) -> &Path {
        self.dcgm
            .dcgmi
            .as_ref()
            .map_or(Path::new("/usr/bin/dcgmi"), |dcgmi| dcgmi.path())
    }

    /// Returns whether the node has a DCGM to pause, or units to stop.
    pub fn has_dcgm(&self) -> bool {
        self.dcgmi().exists() || !self.dcgm.stop_units.is_empty()
    }

    pub fn persistenced_unit(&self) -> &str {
        self.persistenced
            .unit
            .as_ref()
            .map_or("nvidia-persistenced.service", |unit| unit.name())
    }

    pub fn squeue(&self) -> &Path {
        self.slurm
            .squeue
            .as_ref()
            .map_or(Path::new("/usr/bin/squeue"), |squeue| squeue.path())
    }
}
