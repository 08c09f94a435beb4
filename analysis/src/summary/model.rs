//! The summary. Its JSON form is the one that docs/summary.md describes.

use super::digest::{Kind, Stat, Unit};
use serde::Serialize;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

pub const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Serialize)]
pub struct Summary {
    pub format_version: u32,
    pub title: String,
    pub ranks: Vec<Rank>,
    pub absent: Vec<Absent>,
    pub warnings: Vec<Warning>,
    pub slowest: Option<Slowest>,
    pub tables: Vec<Table>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Report,
    /// A report with no events.
    Empty,
    /// At least one of its files.
    Unreadable,
    #[default]
    NoReport,
    NotSelected,
}

/// A rank with a manifest, or a report without one.
#[derive(Debug, Default, Serialize)]
pub struct Rank {
    pub label: String,
    /// What the label has in front of the rank's number.
    #[serde(skip)]
    pub prefix: String,
    pub job: Option<u32>,
    pub step: Option<String>,
    pub rank: Option<u32>,
    pub node: Option<String>,
    pub state: State,
    pub reason: Option<String>,
    /// Those that were read.
    pub files: Vec<String>,
    /// Whether it counts in the minimum, mean and maximum.
    pub counted: bool,
    pub elapsed_ns: Option<i64>,
    pub gpu_busy_ns: Option<i64>,
    pub gpu_busy_ns_by_device: BTreeMap<i64, i64>,
    pub mpi_ns: Option<i64>,
    /// Word for word.
    pub warnings: Vec<String>,
}

/// Ranks of a step that left no manifest.
#[derive(Clone, Debug, Serialize)]
pub struct Absent {
    pub ranks: String,
    pub count: u32,
    pub state: State,
    pub reason: String,
}

#[derive(Debug, Serialize)]
pub struct Warning {
    pub text: String,
    /// Indexes into the summary's ranks, as everywhere below.
    pub rank_indexes: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    GpuBusy,
    OutsideMpi,
    Elapsed,
}

impl Measure {
    /// The most telling first: ranks that wait for each other all take equally long.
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

#[derive(Debug, Serialize)]
pub struct Slowest {
    pub by: Measure,
    pub label: String,
    #[serde(flatten)]
    pub spread: Spread,
}

/// Of the ranks' totals.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    pub min: i64,
    pub mean: f64,
    pub max: i64,
    pub max_rank_index: usize,
}

impl Spread {
    /// `values` are those of some of `ranks` ranks. The others count as 0.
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

#[derive(Debug, Serialize)]
pub struct Table {
    pub id: Kind,
    pub title: &'static str,
    pub unit: Unit,
    /// The largest total first.
    pub rows: Vec<Row>,
}

impl Table {
    pub fn total(&self) -> f64 {
        self.rows.iter().map(|row| row.all.total as f64).sum()
    }
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub name: String,
    #[serde(flatten)]
    pub all: Stat,
    #[serde(flatten)]
    pub spread: Spread,
    pub by_rank: Vec<Cell>,
}

#[derive(Debug, Serialize)]
pub struct Cell {
    pub rank_index: usize,
    #[serde(flatten)]
    pub stat: Stat,
}

/// `0-3,7`, of rising numbers.
pub fn runs(numbers: impl IntoIterator<Item = u32>) -> String {
    let mut runs: Vec<RangeInclusive<u32>> = Vec::new();
    for number in numbers {
        match runs.last_mut() {
            Some(last) if last.end().checked_add(1) == Some(number) => {
                *last = *last.start()..=number
            }
            _ => runs.push(number..=number),
        }
    }
    let text = |run: &RangeInclusive<u32>| match (run.start(), run.end()) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    };
    runs.iter().map(text).collect::<Vec<_>>().join(",")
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

    /// Their labels, with runs of numbers shortened.
    pub fn labels(&self, indexes: &[usize]) -> String {
        let rank = |index: &usize| &self.ranks[*index];
        let together = |a: &usize, b: &usize| {
            rank(a).rank.and(rank(b).rank).is_some() && rank(a).prefix == rank(b).prefix
        };
        let text = |group: &[usize]| match group {
            [only] => rank(only).label.clone(),
            _ => {
                rank(&group[0]).prefix.clone()
                    + &runs(group.iter().filter_map(|index| rank(index).rank))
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

    #[test]
    fn neighbours_are_joined() {
        assert_eq!(runs([0, 1, 2, 5, 7, 8, u32::MAX]), "0-2,5,7-8,4294967295");
    }
}
