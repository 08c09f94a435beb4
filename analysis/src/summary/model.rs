//! The data of a summary. Its JSON form is the one that docs/summary.md describes, and can be read
//! back.

use super::table::{Kind, Stat, Unit};
use crate::input::{Absent, State};
use crate::text::rank_list;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub const FORMAT_VERSION: u32 = 1;

/// The figures and warnings of all ranks. Its parts refer to a rank by its index in `ranks`.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub format_version: u32,
    pub title: String,
    pub ranks: Vec<Rank>,
    pub absent: Vec<Absent>,
    pub warnings: Vec<Warning>,
    pub slowest: Option<Slowest>,
    pub tables: Vec<Table>,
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
}

/// A time by which ranks can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    GpuBusy,
    OutsideMpi,
    Elapsed,
}

impl Measure {
    /// Lists the measures with the most telling one first. Elapsed time says least, since ranks
    /// that wait for each other all take equally long.
    pub const ALL: [Measure; 3] = [Measure::GpuBusy, Measure::OutsideMpi, Measure::Elapsed];

    pub fn title(self) -> &'static str {
        match self {
            Measure::GpuBusy => "GPU busy time",
            Measure::OutsideMpi => "time outside MPI",
            Measure::Elapsed => "captured time",
        }
    }

    pub fn of(self, rank: &Rank) -> Option<i64> {
        match self {
            Measure::GpuBusy => rank.gpu_busy_ns,
            Measure::OutsideMpi => Some(rank.elapsed_ns?.saturating_sub(rank.mpi_ns?).max(0)),
            Measure::Elapsed => rank.elapsed_ns,
        }
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Slowest {
    pub by: Measure,
    pub label: String,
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

impl Table {
    pub fn total(&self) -> f64 {
        self.rows.iter().map(|row| row.all.total as f64).sum()
    }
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
        states
            .into_iter()
            .any(|state| matches!(state, State::Unreadable | State::NoReport))
    }

    pub fn counted(&self) -> usize {
        self.ranks.iter().filter(|rank| rank.counted).count()
    }

    pub fn values(&self, measure: Measure) -> impl Iterator<Item = (usize, i64)> {
        self.ranks
            .iter()
            .enumerate()
            .filter_map(move |(index, rank)| Some((index, measure.of(rank)?)))
    }

    pub fn spread(&self, measure: Measure) -> Option<Spread> {
        Spread::of(self.values(measure), 0)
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
