//! The results of the rules, in the form that they have in JSON.

use super::run::Subject;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    LateRank,
    SlowIteration,
    Stuck,
    ExposedCommunication,
    GpuIdle,
    FailedProgram,
    MissingData,
}

/// One reason why a job was slow, or why its figures may mislead.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// What was observed, and the next step.
    pub text: String,
    pub lost_ns: Option<i64>,
    /// These four name the first of `worker_indexes`, or a rank that has failed.
    pub rank: Option<u32>,
    pub rank_index: Option<usize>,
    pub pid: Option<u32>,
    pub mpi_rank: Option<u32>,
    /// The innermost range that explains the finding.
    pub range: Option<String>,
    pub iterations: Option<Vec<u32>>,
    /// The workers that the finding blames, the worst first.
    pub worker_indexes: Vec<usize>,
}

impl Finding {
    pub fn new(kind: FindingKind, text: String, lost_ns: Option<f64>) -> Finding {
        Finding {
            kind,
            text,
            lost_ns: lost_ns.map(|ns| ns.round() as i64),
            rank: None,
            rank_index: None,
            pid: None,
            mpi_rank: None,
            range: None,
            iterations: None,
            worker_indexes: Vec::new(),
        }
    }

    pub(super) fn blaming(self, workers: &[&Subject]) -> Finding {
        let first = workers.first();
        Finding {
            rank: first.and_then(|first| first.rank.or(first.data.mpi_rank)),
            rank_index: first.map(|first| first.rank_index),
            pid: first.and_then(|first| first.data.pid),
            mpi_rank: first.and_then(|first| first.data.mpi_rank),
            worker_indexes: workers.iter().map(|worker| worker.index).collect(),
            ..self
        }
    }

    /// Sorts what makes the other figures doubtful ahead of all else, and the rest by its cost.
    pub fn urgency(&self) -> impl Ord + use<> {
        let first = [
            FindingKind::Stuck,
            FindingKind::FailedProgram,
            FindingKind::MissingData,
        ];
        let class = first
            .iter()
            .position(|kind| *kind == self.kind)
            .unwrap_or(first.len());
        (class, Reverse(self.lost_ns))
    }
}

/// The main loop of workers that run in step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Iterations {
    /// The range that marks an iteration.
    pub name: String,
    pub count: u32,
    /// The time from the capture's start to the first iteration of usual length.
    pub start_up_ns: Option<i64>,
    /// So many slow iterations at the start count as start-up.
    pub warm_up_count: u32,
    /// The median time of an iteration.
    pub steady_ns: i64,
    pub outliers: Vec<Outlier>,
    /// The first iteration of each column of `work_ns`. A column may stand for several.
    pub columns: Vec<u32>,
    pub worker_indexes: Vec<usize>,
    /// For each of those workers and each column, the most that it worked in one iteration.
    pub work_ns: Vec<Vec<i64>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outlier {
    pub iteration: u32,
    pub length_ns: i64,
    /// The worker that the others waited for, if there is one.
    pub worker_index: Option<usize>,
    pub range: Option<String>,
}
