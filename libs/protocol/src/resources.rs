//! The changes to a node that a task can ask for.

use crate::sample::ParanoidLevel;

/// The changes to the node that a task has a use for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    pub persistence: bool,
    pub dcgm: bool,
    /// For the whole node.
    pub perf: Option<ParanoidLevel>,
    /// Inside the job's cgroup, through the broker.
    pub job_perf: Option<ParanoidLevel>,
}

impl Resources {
    pub fn names(&self) -> Vec<String> {
        let flags = [(self.persistence, "persistenced"), (self.dcgm, "dcgm")];
        let flags = flags
            .into_iter()
            .filter(|(set, _)| *set)
            .map(|(_, name)| name.into());
        let levels = [
            ("perf_node_level", self.perf),
            ("perf_job_level", self.job_perf),
        ];
        flags
            .chain(
                levels
                    .into_iter()
                    .filter_map(|(name, level)| Some(format!("{name}:{}", level?))),
            )
            .collect()
    }
}
