//! Guesses in which ranges workers wait, if their communication was not traced.
//!
//! The time that a late worker loses in one range shows on the others in another. The figures alone
//! do not say which of the two is the cause. So names, the order in time and the majority decide.

use super::team::{Member, Team};
use crate::digest::model::Text;
use crate::digest::words;
use crate::statistics::{median, sorted};
use std::collections::BTreeMap;

/// A range takes part if it differs between the workers by this share of the largest difference.
const MIN_SHARE: f64 = 0.25;
/// Only the ranges that take most time are compared.
const MAX_COMPARED: usize = 16;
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

/// Says how surely a range's name stands for communication.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hint {
    None,
    /// PyTorch's DistributedDataParallel waits for the gradients at the end of the backward pass.
    Backward,
    /// A word of the name does, as in `sync_data`.
    Partly,
    Wholly,
}

impl Hint {
    pub fn of(name: &str) -> Hint {
        let words = words(name);
        let count = words
            .iter()
            .filter(|word| COMMUNICATION_WORDS.contains(&word.as_str()))
            .count();
        match count {
            0 if words.iter().any(|word| word == "backward" || word == "bwd") => Hint::Backward,
            0 => Hint::None,
            _ if count == words.iter().filter(|word| *word != "all").count() => Hint::Wholly,
            _ => Hint::Partly,
        }
    }
}

/// How one range differs between the workers.
struct Difference {
    name: Text,
    hint: Hint,
    size: f64,
    /// The round in which it first differs, and the range's place within an iteration.
    begins: (usize, u16),
    /// Fewer workers are long in it than short. This is `None` if there are only two.
    is_long_on_few: Option<bool>,
    /// Half of the workers never enter it, so they cannot meet there.
    is_private: bool,
}

impl Difference {
    fn of(team: &Team, name: &Text) -> Difference {
        let times = |member: &Member| {
            Vec::from_iter(
                member
                    .rounds
                    .iter()
                    .map(|round| member.own_time(round, name)),
            )
        };
        let (times, first) = (
            Vec::from_iter(team.members.iter().map(times)),
            usize::from(team.has_warm_up),
        );
        let totals = sorted(times.iter().map(|own| own[first..].iter().sum()));
        let gap = |round: usize| {
            let values = times.iter().map(|own| own[round]);
            values.clone().fold(f64::MIN, f64::max) - values.fold(f64::MAX, f64::min)
        };
        let gaps = Vec::from_iter(team.rounds().map(gap));
        let (spread, widest) = (
            totals[totals.len() - 1] - totals[0],
            gaps[first..].iter().copied().fold(0.0, f64::max),
        );
        // The first round is noisy, and is needed only if the range differs in most rounds.
        let is_steady = spread > 4.0 * widest;
        let (from, least) = if is_steady {
            (0, spread / gaps[first..].len() as f64)
        } else {
            (first, widest)
        };
        let round = (from..gaps.len())
            .find(|round| gaps[*round] >= least / 2.0)
            .unwrap_or(0);
        let values = if is_steady {
            totals.clone()
        } else {
            sorted(times.iter().map(|own| own[round]))
        };
        let middle = median(values.iter().copied()).unwrap_or(0.0);
        let order = |member: &Member| {
            let ranges = member
                .profile(None)
                .ranges
                .iter()
                .filter(|range| member.name(range.name) == name);
            ranges.map(|range| range.order.saturating_add(1)).min()
        };
        Difference {
            name: name.clone(),
            hint: Hint::of(name),
            size: spread.max(widest),
            begins: (round, team.members.iter().find_map(order).unwrap_or(0)),
            is_long_on_few: (values.len() > 2)
                .then(|| values[values.len() - 1] - middle > middle - values[0]),
            is_private: 2 * team
                .members
                .iter()
                .filter(|member| order(member).is_none())
                .count()
                >= team.members.len()
                && !name.is_empty(),
        }
    }
}

/// Returns the ranges that differ much, in the order in which they begin to. Private ones lead.
fn differences(team: &Team) -> Vec<Difference> {
    let mut largest = BTreeMap::from([(Text::from(""), f32::MAX)]);
    for member in &team.members {
        for range in &member.profile(None).ranges {
            let most = largest.entry(member.name(range.name).clone()).or_default();
            *most = most.max(range.own_ns);
        }
    }
    let mut names = Vec::from_iter(largest);
    names.sort_by(|a, b| b.1.total_cmp(&a.1));
    let mut all = Vec::from_iter(
        names
            .iter()
            .take(MAX_COMPARED)
            .map(|(name, _)| Difference::of(team, name)),
    );
    let largest = all.iter().map(|own| own.size).fold(0.0, f64::max);
    all.retain(|own| own.size > largest * MIN_SHARE);
    all.sort_by_key(|own| (!own.is_private, own.begins));
    all
}

/// Returns the ranges in which the workers seem to wait, or none if that cannot be told.
pub fn waiting_ranges(team: &Team) -> Vec<Text> {
    let all = differences(team);
    let [first, _, ..] = &all[..] else {
        return Vec::new();
    };
    // Waiting follows its cause, so the first range is work. Its name may outweigh that, since a
    // capture can begin just before the wait for an earlier iteration.
    let is_first_a_wait = match (first.hint, first.is_long_on_few) {
        _ if first.is_private => false,
        (Hint::Wholly, _) => true,
        (Hint::None, _) => false,
        (_, Some(is_long_on_few)) => !is_long_on_few,
        (_, None) if all[1..].iter().any(|other| other.hint > first.hint) => false,
        (_, None) => return Vec::new(),
    };
    let shared = Vec::from_iter(
        all[usize::from(!is_first_a_wait)..]
            .iter()
            .filter(|own| !own.is_private),
    );
    let least_hint = shared
        .iter()
        .map(|own| own.hint.min(Hint::Partly))
        .max()
        .unwrap_or(Hint::None);
    // Without a loop the order says too little, as an early starter waits in its first range.
    if least_hint == Hint::None && team.iteration.is_none() {
        return Vec::new();
    }
    shared
        .iter()
        .filter(|own| own.hint >= least_hint)
        .map(|own| own.name.clone())
        .collect()
}
