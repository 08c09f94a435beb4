//! Measures how long a worker's iterations and their parts take, and how much that varies.

use super::cuts::{self, Cut};
use super::model::{Pace, PartKind, Round};
use super::names::{LabelId, Names};
use super::span::WARM_UP_FACTOR;
use crate::statistics::{Figure, median};
use std::collections::BTreeMap;

/// So many names of each kind are followed, and so many of them are kept in the end.
const MAX_FOLLOWED: usize = 1000;
pub const PARTS_OF_A_PACE: usize = 100;
/// With at least so many iterations, the first is a warm-up however long it takes.
const MIN_ITERATIONS_WITH_WARM_UP: usize = 3;

pub struct PaceMeter {
    /// So many iterations of the warm-up have yet to pass.
    warm_up: usize,
    iterations: u32,
    /// Each list has one time for each round, divided by the round's iterations. That of a part
    /// ends with the last round in which the part had any.
    lengths: Vec<f64>,
    parts: BTreeMap<PartKind, BTreeMap<Option<LabelId>, Vec<f32>>>,
}

impl PaceMeter {
    pub fn new(start: i64, cuts: &[Cut], starts_midway: bool) -> PaceMeter {
        let lengths = cuts::lengths(start, cuts).map(|ns| ns as f64);
        let limit = median(lengths.clone()).unwrap_or(0.0) * WARM_UP_FACTOR;
        let has_warm_up = !starts_midway && cuts.len() >= MIN_ITERATIONS_WITH_WARM_UP;
        let slow = lengths.skip(1).take_while(|length| *length > limit).count();
        PaceMeter {
            warm_up: if has_warm_up { 1 + slow } else { 0 },
            iterations: 0,
            lengths: Vec::new(),
            parts: BTreeMap::new(),
        }
    }

    pub fn add(
        &mut self,
        round: &Round,
        parts: impl Iterator<Item = (PartKind, Option<LabelId>, f64)>,
    ) {
        let count = round.profile.count.max(1);
        if self.warm_up > 0 {
            self.warm_up = self.warm_up.saturating_sub(count as usize);
            return;
        }
        for (kind, label, ns) in parts.filter(|(.., ns)| *ns > 0.0) {
            let of_kind = self.parts.entry(kind).or_default();
            if of_kind.len() < MAX_FOLLOWED || of_kind.contains_key(&label) {
                let times = of_kind.entry(label).or_default();
                times.resize(self.lengths.len(), 0.0);
                times.push((ns / f64::from(count)) as f32);
            }
        }
        self.lengths.push(round.length as f64 / f64::from(count));
        self.iterations = self.iterations.saturating_add(count);
    }

    pub fn finish(self, names: &Names) -> Option<Pace> {
        let mut parts = Vec::new();
        for (kind, of_kind) in self.parts {
            let part = |(label, times): (Option<LabelId>, Vec<f32>)| {
                let mut times = Vec::from_iter(times.into_iter().map(f64::from));
                times.resize(self.lengths.len(), 0.0);
                let name = label.map(|label| names.label(label).text.clone());
                (kind, name.unwrap_or_default(), Figure::of(&times))
            };
            let mut own = Vec::from_iter(of_kind.into_iter().map(part));
            own.sort_by(|a, b| b.2.mean_ns.total_cmp(&a.2.mean_ns));
            parts.extend(own.into_iter().take(PARTS_OF_A_PACE));
        }
        let (iterations, time) = (self.iterations, Figure::of(&self.lengths));
        (iterations > 0).then_some(Pace {
            iterations,
            time,
            parts,
        })
    }
}
