//! Workers whose rounds have been matched, and can be compared one by one.

use super::run::Subject;
use crate::digest::model::{Profile, Round, Text};
use crate::statistics::median;
use std::borrow::Cow;
use std::ops::Range;

const MAX_QUIET_ROUNDS: usize = 64;

/// Says how waiting is told from work.
pub enum Evidence {
    /// By MPI calls and NCCL kernels.
    Calls,
    /// By these ranges, which are long on the workers that are not late.
    Ranges(Vec<Text>),
    /// No waiting was seen. The workers can still be compared if they are known to be of one step.
    None { is_one_step: bool },
}

pub struct Member<'a> {
    pub subject: &'a Subject<'a>,
    pub rounds: Cow<'a, [Round]>,
    /// The time of waiting in each round.
    pub waits: Vec<f64>,
}

/// Workers whose n-th rounds belong together. All have the same number of rounds, at least one.
pub struct Team<'a> {
    pub members: Vec<Member<'a>>,
    pub evidence: Evidence,
    /// The range that marks the rounds, if they are iterations.
    pub iteration: Option<&'a Text>,
    pub counts_differ: bool,
    /// The first round may do one-off work, and is not judged.
    pub has_warm_up: bool,
}

impl<'a> Member<'a> {
    pub fn new(subject: &'a Subject<'a>, rounds: Cow<'a, [Round]>) -> Member<'a> {
        Member {
            subject,
            waits: rounds.iter().map(|round| round.wait as f64).collect(),
            rounds,
        }
    }

    /// Returns the profile of a round, or that of all but the first.
    pub fn profile(&self, round: Option<usize>) -> &Profile {
        match (round, &self.rounds[..]) {
            (Some(round), rounds) => &rounds[round].profile,
            (None, [only]) => &only.profile,
            (None, _) => &self.subject.data.timeline.steady,
        }
    }

    /// Returns a range's own time in a round. The empty name stands for the time outside all
    /// ranges.
    pub fn own_time(&self, round: &Round, name: &str) -> f64 {
        let counted = round
            .profile
            .ranges
            .iter()
            .filter(|range| name.is_empty() || **self.name(range.name) == *name);
        let sum: f64 = counted.map(|range| f64::from(range.own_ns)).sum();
        if name.is_empty() {
            round.length as f64 - sum
        } else {
            sum
        }
    }
    pub fn work(&self, round: usize) -> f64 {
        self.rounds[round].length as f64 - self.waits[round]
    }

    pub fn name(&self, index: u32) -> &Text {
        &self.subject.data.timeline.names[index as usize]
    }
}

impl Team<'_> {
    pub fn rounds(&self) -> Range<usize> {
        0..self.members[0].rounds.len()
    }

    /// Lists the rounds in which the others may wait for the work of `round`: that one, and those
    /// up to the next that communicates.
    pub fn until_the_wait(&self, round: usize) -> Range<usize> {
        let is_quiet = |at: &usize| self.members.iter().all(|member| member.waits[*at] == 0.0);
        let quiet = (round + 1..self.rounds().end)
            .take(MAX_QUIET_ROUNDS)
            .take_while(is_quiet)
            .count();
        round..self.rounds().end.min(round + quiet + 2)
    }

    pub fn round_name(&self) -> &'static str {
        if self.iteration.is_some() {
            "iteration"
        } else {
            "collective"
        }
    }

    /// GPUs time NCCL's kernels exactly, while the scheduler blurs times on the host.
    pub fn is_timed_on_gpus(&self) -> bool {
        self.members
            .iter()
            .all(|member| member.subject.data.timeline.has_nccl)
    }

    /// Takes a value for each round, and limits that of a warm-up to the range of the others.
    pub fn without_warm_up(&self, mut values: Vec<f64>) -> Vec<f64> {
        if let [first, others @ ..] = &mut values[..]
            && self.has_warm_up
        {
            let (least, most) = others
                .iter()
                .fold((f64::MAX, f64::MIN), |(least, most), value| {
                    (value.min(least), value.max(most))
                });
            *first = first.clamp(least, most);
        }
        values
    }

    pub fn median_of(&self, value: impl Fn(&Member) -> f64) -> f64 {
        median(self.members.iter().map(value)).unwrap_or(0.0)
    }

    /// Returns the time of all rounds, against which losses are measured.
    pub fn span(&self) -> f64 {
        let total = |member: &Member| {
            let lengths = member.rounds.iter().map(|round| round.length as f64);
            self.without_warm_up(lengths.collect()).iter().sum::<f64>()
        };
        self.members.iter().map(total).fold(0.0, f64::max)
    }

    pub fn known_waits(&self) -> Vec<(usize, i64)> {
        let wait = |member: &Member| match self.evidence {
            Evidence::Calls => Some(
                member
                    .subject
                    .data
                    .timeline
                    .rounds
                    .iter()
                    .map(|round| round.wait as f64)
                    .sum::<f64>(),
            ),
            Evidence::Ranges(_) => Some(member.waits.iter().sum()),
            Evidence::None { .. } => None,
        };
        self.members
            .iter()
            .filter_map(|member| Some((member.subject.index, wait(member)? as i64)))
            .collect()
    }
}
