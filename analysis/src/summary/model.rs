//! The data of a summary. Its JSON form is the one that docs/summary.md describes, and can be read
//! back.

use crate::digest::model::{GpuTime, PartKind};
use crate::digest::{Kind, Stat, Unit};
use crate::findings::{Finding, Iterations};
use crate::input::{Absent, Run, State};
use crate::read::Metric;
use crate::statistics::Figure;
use crate::text::{MAX_LIST, rank_list, ranks};
use serde::{Deserialize, Serialize};
use slurm_nsys_protocol::text::clean;
use std::collections::BTreeMap;

pub const FORMAT_VERSION: u32 = 1;

/// The figures and warnings of all ranks. Its parts refer to a rank by its index in `ranks`, and to
/// a worker by its index in `workers`.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub format_version: u32,
    pub title: String,
    pub ranks: Vec<Rank>,
    pub absent: Vec<Absent>,
    pub warnings: Vec<Warning>,
    pub slowest: Option<Slowest>,
    pub tables: Vec<Table>,
    pub findings: Vec<Finding>,
    /// Sentences on how far the workers could be compared.
    pub notes: Vec<String>,
    pub workers: Vec<Worker>,
    pub iterations: Vec<Iterations>,
    pub gpus: Vec<Gpu>,
    pub gpu_metrics: Vec<GpuMetric>,
    pub worker_tables: Vec<WorkerTable>,
    pub ncu: Option<Ncu>,
    /// The steps that the manifests are of.
    pub runs: Vec<Run>,
    pub pace: Option<Pace>,
}

/// The time of one iteration of the main loop after its warm-up, which `diff` compares.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pace {
    /// The range that marks an iteration.
    pub name: String,
    /// These two are those of the slowest worker.
    pub iterations: u32,
    pub time: Figure,
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub kind: PartKind,
    pub name: String,
    /// The average of all workers that have the loop.
    pub average: Figure,
    /// That of the worker with the most.
    pub most: Figure,
    pub most_worker_index: usize,
}

/// A process that does a part of the job's work.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Worker {
    /// A name such as `rank 2` or `process 812 of rank 1`.
    pub name: String,
    pub rank_index: usize,
    pub rank: Option<u32>,
    pub pid: Option<u32>,
    pub mpi_rank: Option<u32>,
    pub devices: Vec<i64>,
    /// The time of the worker's iterations, or else from its first work to its last.
    pub span_ns: i64,
    /// These two add up to the span. They are `None` if waiting cannot be told from work.
    pub work_ns: Option<i64>,
    pub wait_ns: Option<i64>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub rank_index: usize,
    pub worker_index: usize,
    pub pid: Option<u32>,
    #[serde(flatten)]
    pub time: GpuTime,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuMetric {
    pub rank_index: usize,
    #[serde(flatten)]
    pub metric: Metric,
}

/// A command that profiles the top kernel with Nsight Compute.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Ncu {
    pub kernel: String,
    /// The worker whose launches the command counts.
    pub worker_index: usize,
    pub command: String,
}

/// The same sums as in a [`Table`], but by worker and with folded names.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerTable {
    pub id: Kind,
    pub title: String,
    pub unit: Unit,
    pub rows: Vec<WorkerRow>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerRow {
    pub name: String,
    /// The name as the screen shows it.
    pub short_name: String,
    /// The events are those of auxiliary processes. A rank's count for its first worker.
    pub is_auxiliary: bool,
    #[serde(flatten)]
    pub all: Stat,
    /// These two are set for ranges.
    pub own_ns: Option<i64>,
    pub gpu_ns: Option<i64>,
    pub min: i64,
    pub mean: f64,
    pub max: i64,
    pub max_worker_index: usize,
    pub by_worker: Vec<WorkerCell>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerCell {
    pub worker_index: usize,
    pub count: u64,
    pub total: i64,
}

impl WorkerRow {
    /// Returns the part of its table's total that the row stands for. Nested time counts once.
    pub fn weight(&self) -> f64 {
        self.own_ns.unwrap_or(self.all.total) as f64
    }
}

impl WorkerTable {
    pub fn weight(&self) -> f64 {
        self.rows.iter().map(WorkerRow::weight).sum()
    }
}

/// A rank that left a manifest, or a report that belongs to no manifest.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rank {
    pub label: String,
    pub job: Option<u32>,
    pub step: Option<String>,
    pub rank: Option<u32>,
    pub node: Option<String>,
    pub state: State,
    pub reason: Option<String>,
    /// The files that the rank's figures were read from.
    pub files: Vec<String>,
    /// This is true if the rank has figures, and so counts in minima, means and maxima.
    pub counted: bool,
    pub elapsed_ns: Option<i64>,
    pub gpu_busy_ns: Option<i64>,
    pub gpu_busy_ns_by_device: BTreeMap<i64, i64>,
    pub mpi_ns: Option<i64>,
    /// The warnings of the job and of nsys, in their original words.
    pub warnings: Vec<String>,
}

impl Rank {
    /// Returns the part of a numbered rank's label that names its directory and its step.
    fn label_prefix(&self) -> &str {
        self.label.trim_end_matches(|c: char| c.is_ascii_digit())
    }

    /// Tells whether both are numbered ranks of the same step, so that one list can name them.
    pub fn is_in_step_of(&self, other: &Rank) -> bool {
        self.rank.is_some() && other.rank.is_some() && self.label_prefix() == other.label_prefix()
    }

    /// Removes the name of this rank's node, and its number in file names, from a message. The
    /// messages of ranks that say the same thing are then equal.
    pub fn without_node_and_rank(&self, message: &str) -> String {
        let mut message = message.to_owned();
        if let Some(node) = &self.node {
            message = message.replace(&format!("on {node}"), "on");
        }
        if let Some(rank) = self.rank {
            message = message.replace(&format!("rank{rank:04}"), "rank");
        }
        message
    }
}

/// A warning in plain words, with all ranks that have it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    pub text: String,
    pub rank_indexes: Vec<usize>,
    /// A finding says the same.
    #[serde(default)]
    pub is_finding: bool,
}

/// A time by which ranks can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    GpuBusy,
    OutsideMpi,
    Elapsed,
    /// The work of the rank's busiest worker.
    Work,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Slowest {
    pub by: Measure,
    pub label: String,
    /// A finding blames this rank. Otherwise its lead may be noise.
    #[serde(default)]
    pub stands_out: bool,
    #[serde(flatten)]
    pub spread: Spread,
}

/// Describes how a total varies between the ranks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub min: i64,
    pub mean: f64,
    pub max: i64,
    pub max_rank_index: usize,
}

impl Spread {
    /// Takes pairs of a rank's index and its total. If there are fewer than `ranks` pairs, the
    /// other ranks count as 0.
    pub fn of(values: impl IntoIterator<Item = (usize, i64)>, ranks: usize) -> Option<Spread> {
        let mut values = values.into_iter();
        let (mut max_rank_index, first) = values.next()?;
        let (mut min, mut max, mut sum, mut count) = (first, first, first as f64, 1);
        for (index, value) in values {
            if value > max {
                (max_rank_index, max) = (index, value);
            }
            (min, sum, count) = (min.min(value), sum + value as f64, count + 1);
        }
        let min = if count < ranks { min.min(0) } else { min };
        Some(Spread {
            min,
            mean: sum / ranks.max(count) as f64,
            max,
            max_rank_index,
        })
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub id: Kind,
    pub title: String,
    pub unit: Unit,
    /// The rows are sorted by their totals, the largest first.
    pub rows: Vec<Row>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    #[serde(flatten)]
    pub all: Stat,
    #[serde(flatten)]
    pub spread: Spread,
    pub by_rank: Vec<Cell>,
}

/// The share of one rank in a row.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    pub rank_index: usize,
    #[serde(flatten)]
    pub stat: Stat,
}

impl Summary {
    pub fn lacks_a_report(&self) -> bool {
        let states = self
            .ranks
            .iter()
            .map(|rank| rank.state)
            .chain(self.absent.iter().map(|ranks| ranks.state));
        states.into_iter().any(State::is_lost)
    }

    pub fn counted(&self) -> usize {
        self.ranks.iter().filter(|rank| rank.counted).count()
    }

    /// Describes how a value varies between the ranks that count.
    pub fn spread(&self, value: impl Fn(usize, &Rank) -> Option<i64>) -> Option<Spread> {
        let counted = self
            .ranks
            .iter()
            .enumerate()
            .filter(|(_, rank)| rank.counted);
        Spread::of(
            counted.filter_map(|(index, rank)| Some((index, value(index, rank)?))),
            0,
        )
    }

    /// Tells whether a finding blames the worker.
    pub fn is_blamed(&self, worker_index: usize) -> bool {
        self.workers.len() > 1
            && self
                .findings
                .iter()
                .any(|finding| finding.worker_indexes.contains(&worker_index))
    }

    /// Names the ranks with these indexes, briefly enough for a sentence.
    pub fn who(&self, indexes: &[usize]) -> String {
        let list = self.labels(indexes);
        match indexes {
            [only] if self.ranks[*only].rank.is_none() => clean(&list, MAX_LIST),
            _ if indexes
                .iter()
                .all(|index| self.ranks[*index].rank.is_none()) =>
            {
                if list.len() > MAX_LIST {
                    format!("{} reports", indexes.len())
                } else {
                    clean(&list, MAX_LIST)
                }
            }
            _ => ranks(&list, indexes.len()),
        }
    }

    /// Lists the labels of these ranks, with consecutive numbers joined as in `0-3`.
    pub fn labels(&self, indexes: &[usize]) -> String {
        let rank = |index: &usize| &self.ranks[*index];
        let together = |a: &usize, b: &usize| rank(a).is_in_step_of(rank(b));
        let text = |group: &[usize]| match group {
            [only] => rank(only).label.clone(),
            _ => {
                rank(&group[0]).label_prefix().to_owned()
                    + &rank_list(group.iter().filter_map(|index| rank(index).rank))
            }
        };
        indexes
            .chunk_by(together)
            .map(text)
            .collect::<Vec<_>>()
            .join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_without_the_name_counts_as_zero() {
        let spread = |ranks| Spread::of([(1, 30), (4, 90)], ranks).unwrap();
        assert_eq!(
            spread(2),
            Spread {
                min: 30,
                mean: 60.0,
                max: 90,
                max_rank_index: 4
            }
        );
        assert_eq!(
            spread(4),
            Spread {
                min: 0,
                mean: 30.0,
                max: 90,
                max_rank_index: 4
            }
        );
    }
}
