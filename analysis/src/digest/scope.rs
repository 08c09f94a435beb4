//! Says which part of a capture is analysed.

use super::record::ALWAYS;
use serde::{Deserialize, Serialize};
use std::ops::{Range, RangeInclusive};

/// The user's choice of an iteration's range, and of a span of the run. By default it is all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    /// The name of the range that is an iteration. By default it is found from the ranges.
    pub iteration: Option<String>,
    pub iterations: Option<RangeInclusive<u32>>,
    /// Times are in nanoseconds since the start of each capture.
    pub from: Option<i64>,
    pub to: Option<i64>,
    /// If the capture is one of several windows of a rank, this is its place among them. A window
    /// may hold a single iteration.
    pub window: Option<u32>,
    /// This is added to the numbers of the iterations, so that they go on from earlier windows.
    pub offset: u32,
}

impl Scope {
    pub(super) fn times(&self) -> Range<i64> {
        let within_bounds = |time: i64| time.clamp(ALWAYS.start, ALWAYS.end);
        self.from.map_or(ALWAYS.start, within_bounds)..self.to.map_or(ALWAYS.end, within_bounds)
    }

    /// Returns the scope of the whole run, with the same range for an iteration.
    pub fn widened(&self) -> Scope {
        Scope {
            iteration: self.iteration.clone(),
            ..Scope::default()
        }
    }

    pub fn narrows(&self) -> bool {
        self.iterations.is_some() || self.from.is_some() || self.to.is_some()
    }
}
