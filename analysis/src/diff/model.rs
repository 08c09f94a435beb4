//! The data of a comparison, in the form that it has in JSON.

use super::change::{Change, Statistic, Verdict};
use crate::digest::model::PartKind;
use crate::findings::Finding;
use crate::input::Run;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Measure {
    Iteration,
    /// The longest working span of a worker.
    Span,
    /// The longest captured time of a rank.
    Capture,
}

#[derive(Debug, Serialize)]
pub struct Side {
    pub title: String,
    pub runs: Vec<Run>,
    pub workers: usize,
    /// The range that marks an iteration, and how many were compared.
    pub iteration: Option<String>,
    pub iterations: Option<u32>,
    pub lacks_a_report: bool,
}

#[derive(Debug, Serialize)]
pub struct PartChange {
    pub kind: PartKind,
    pub name: String,
    /// The change for the average worker.
    pub average: Change,
    /// The change from the worker with the most before to the one with the most after. It is `None`
    /// if each run has one worker.
    pub most: Option<Change>,
    /// The one of those two workers that has more.
    pub worker: Option<String>,
}

impl PartChange {
    /// Returns the change of the worker with the most, if that is clear and far beyond the average.
    /// One straggler among a thousand hardly moves that.
    pub fn of_one_worker(&self) -> Option<&Change> {
        let stands_out = |most: &&Change| most.change_ns.abs() > 1.5 * self.average.change_ns.abs();
        self.most
            .as_ref()
            .filter(|most| most.verdict != Verdict::Noise)
            .filter(stands_out)
    }

    pub fn leading(&self) -> &Change {
        self.of_one_worker().unwrap_or(&self.average)
    }
}

#[derive(Debug, Serialize)]
pub struct Diff {
    pub format_version: u32,
    pub before: Side,
    pub after: Side,
    pub measure: Measure,
    pub statistic: Statistic,
    #[serde(flatten)]
    pub change: Change,
    /// The largest change comes first.
    pub parts: Vec<PartChange>,
    pub findings_came: Vec<Finding>,
    pub findings_went: Vec<Finding>,
    /// Sentences on how far the runs can be compared.
    pub notes: Vec<String>,
}

impl Diff {
    /// Tells whether the later run is slower by more than this percentage, and more than noise.
    pub fn regresses_by_more_than(&self, percent: f64) -> bool {
        self.change.verdict == Verdict::Slower
            && self.change.percent.is_none_or(|own| own > percent)
    }
}
