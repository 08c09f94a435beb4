//! Guesses in which ranges workers wait, if their communication was not traced.
//!
//! The time that a late worker loses in one range shows on the others in another. The figures alone
//! do not say which of the two is the cause. So a name decides, or else the order in time.

use crate::digest::model::{Round, Text, Timeline};
use crate::digest::words;
use crate::statistics::{median, sorted};
use std::collections::{BTreeMap, BTreeSet};

/// A range takes part if it differs between the workers by this share of the largest difference.
const MIN_SHARE: f64 = 0.3;
/// Only the ranges that take most time are compared.
const MAX_COMPARED: usize = 50;
const COMMUNICATION_WORDS: [&str; 20] = [
    "allreduce",
    "reduce",
    "allgather",
    "gather",
    "scatter",
    "alltoall",
    "broadcast",
    "bcast",
    "barrier",
    "wait",
    "sync",
    "synchronize",
    "recv",
    "halo",
    "exchange",
    "comm",
    "communication",
    "mpi",
    "nccl",
    "gloo",
];

pub fn sounds_like_communication(name: &str) -> bool {
    words(name)
        .iter()
        .any(|word| COMMUNICATION_WORDS.contains(&word.as_str()))
}

/// PyTorch's DistributedDataParallel waits for the gradients at the end of the backward pass.
pub fn is_backward_pass(name: &str) -> bool {
    words(name)
        .iter()
        .any(|word| word == "backward" || word == "bwd")
}

/// The matched rounds of one worker.
pub struct Side<'a> {
    pub rounds: &'a [Round],
    pub timeline: &'a Timeline,
}

impl Side<'_> {
    /// The empty name stands for the time outside all ranges.
    pub fn own_time(&self, round: &Round, name: &str) -> f64 {
        let ranges = round.profile.ranges.iter();
        let counted = ranges
            .filter(|range| name.is_empty() || *self.timeline.names[range.name as usize] == *name);
        let sum: f64 = counted.map(|range| f64::from(range.own_ns)).sum();
        if name.is_empty() {
            round.length as f64 - sum
        } else {
            sum
        }
    }

    /// Returns the own time of each range in all rounds but the first.
    fn totals(&self) -> BTreeMap<Text, f64> {
        let (mut by_index, mut outside) = (vec![0.0; self.timeline.names.len()], 0.0);
        for round in &self.rounds[usize::from(self.rounds.len() > 2)..] {
            outside += self.own_time(round, "");
            for range in &round.profile.ranges {
                by_index[range.name as usize] += f64::from(range.own_ns);
            }
        }
        let mut named = Vec::from_iter(self.timeline.names.iter().cloned().zip(by_index));
        named.sort_by(|a, b| b.1.total_cmp(&a.1));
        let mut totals = BTreeMap::from([(Text::from(""), outside)]);
        for (name, ns) in named.into_iter().take(MAX_COMPARED) {
            *totals.entry(name).or_default() += ns;
        }
        totals
    }
}

/// Returns when a range first differs between the workers with its highest and its lowest total:
/// the round, and the range's place within an iteration.
fn first_difference(name: &str, high: &Side, low: &Side) -> (usize, u16) {
    let gaps = Vec::from_iter(
        high.rounds
            .iter()
            .zip(low.rounds)
            .map(|(a, b)| high.own_time(a, name) - low.own_time(b, name)),
    );
    let later = &gaps[usize::from(gaps.len() > 2)..];
    let size: f64 = later.iter().map(|gap| gap.abs()).sum();
    let typical = later.iter().map(|gap| gap * gap).sum::<f64>() / size;
    // The first round is noisy. It is needed only if the range differs in most rounds.
    let first = usize::from(typical * later.len() as f64 > 3.0 * size);
    let round = (first..gaps.len())
        .find(|round| gaps[*round] >= typical / 2.0)
        .unwrap_or(gaps.len());
    let ranges = high.timeline.steady.ranges.iter();
    let orders = ranges
        .filter(|range| *high.timeline.names[range.name as usize] == *name)
        .map(|range| range.order.saturating_add(1));
    (round, orders.min().unwrap_or(0))
}

/// Returns the ranges in which the workers seem to wait, or none if no two mirror each other.
pub fn waiting_ranges(sides: &[Side]) -> Vec<Text> {
    let totals = Vec::from_iter(sides.iter().map(Side::totals));
    let of = |name: &Text| {
        Vec::from_iter(
            totals
                .iter()
                .map(|own| own.get(name).copied().unwrap_or(0.0)),
        )
    };
    let spread = |name: &Text| {
        let values = sorted(of(name));
        values[values.len() - 1] - values[0]
    };
    let names = BTreeSet::from_iter(totals.iter().flat_map(BTreeMap::keys));
    let spreads = Vec::from_iter(names.into_iter().map(|name| (name, spread(name))));
    let largest = spreads
        .iter()
        .map(|(_, spread)| *spread)
        .fold(0.0, f64::max);
    let differing = spreads
        .iter()
        .filter(|(_, spread)| *spread > largest * MIN_SHARE);
    let differing = Vec::from_iter(differing.map(|(name, _)| (*name).clone()));
    let (named, unnamed): (Vec<Text>, Vec<Text>) = differing
        .into_iter()
        .partition(|name| sounds_like_communication(name));
    if !named.is_empty() || unnamed.len() < 2 || sides[0].timeline.iteration.is_none() {
        return if unnamed.is_empty() {
            Vec::new()
        } else {
            named
        };
    }
    let begins = |name: &&Text| {
        let values = of(name);
        let by_total = |a: &usize, b: &usize| values[*a].total_cmp(&values[*b]);
        let [high, low] = [
            (0..sides.len()).max_by(by_total),
            (0..sides.len()).min_by(by_total),
        ]
        .map(|index| &sides[index.unwrap_or(0)]);
        first_difference(name, high, low)
    };
    let Some(work) = unnamed.iter().min_by_key(begins) else {
        return Vec::new();
    };
    if is_backward_pass(work) {
        // The workers may instead be waiting in it for what one of them did in the iteration before.
        let values = sorted(of(work));
        let middle = median(values.iter().copied()).unwrap_or(0.0);
        match values[..] {
            [least, _, .., most] if middle - least > most - middle => return vec![work.clone()],
            [_, _, _, ..] => {}
            _ => return Vec::new(),
        }
    }
    unnamed
        .iter()
        .filter(|name| *name != work)
        .cloned()
        .collect()
}
