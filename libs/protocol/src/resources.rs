//! The changes to a node that a task can ask for.

use crate::sample::ParanoidLevel;

/// A set of resources that a task wants, is granted, or holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    /// Whether the task's GPUs are kept in persistence mode.
    pub persistence: bool,
    /// Whether DCGM's profiling is paused.
    pub dcgm: bool,
    /// Whether the task's user may read the GPUs' counters.
    pub counters: bool,
    /// The level to which `perf_event_paranoid` is lowered for the whole node.
    pub perf: Option<ParanoidLevel>,
    /// The level that the broker gives to the step's own processes.
    pub job_perf: Option<ParanoidLevel>,
}

impl Resources {
    /// Returns those of these resources that `other` has too, at their own levels.
    pub fn within(self, other: Resources) -> Resources {
        Resources {
            persistence: self.persistence && other.persistence,
            dcgm: self.dcgm && other.dcgm,
            counters: self.counters && other.counters,
            perf: other.perf.and(self.perf),
            job_perf: other.job_perf.and(self.job_perf),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Resources::default()
    }

    /// Returns the names that the audit log and the manifest use for these resources.
    pub fn names(&self) -> Vec<String> {
        let mut names = Vec::new();
        if self.persistence {
            names.push("persistenced".into());
        }
        if self.dcgm {
            names.push("dcgm".into());
        }
        if self.counters {
            names.push("gpu_counters".into());
        }
        if let Some(level) = self.perf {
            names.push(format!("perf_node_level:{level}"));
        }
        if let Some(level) = self.job_perf {
            names.push(format!("perf_job_level:{level}"));
        }
        names
    }
}
