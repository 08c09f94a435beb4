//! Matches the rounds of workers with each other, without comparing their clocks.
//!
//! Workers that wait for each other leave each collective together, so their rounds are equally
//! long. That is the test of a match, and it also aligns captures that began at different rounds.

use super::mirror;
use super::run::{Run, Subject};
use crate::digest::model::{Round, Text};
use crate::statistics::median;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

/// The matched rounds of two workers may differ in length by this share.
const MAX_MISMATCH: f64 = 0.15;
/// On the host they may differ by this much more, as a busy node lets workers leave a call apart.
const MAX_SKEW_ON_HOSTS_NS: f64 = 150e6;
/// Alignments are tried up to this many rounds beyond the difference in the workers' counts.
const SLACK: usize = 4;
const MAX_SHIFT: usize = 64;
/// This bounds the work if no two workers match. The remaining ones stay alone.
const MAX_TEAMS: usize = 128;

/// Says how waiting is told from work.
pub enum Evidence {
    /// By MPI calls and NCCL kernels.
    Calls,
    /// By these ranges, which are long on the workers that are not late.
    Ranges(Vec<Text>),
    /// No waiting was seen.
    None,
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
    pub counts_differ: bool,
    /// See [`Run::is_one_step`]. It matters only if no waiting was seen.
    pub is_one_step: bool,
}

impl Member<'_> {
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

    pub fn iteration(&self) -> Option<&Text> {
        self.members[0].subject.data.timeline.iteration.as_ref()
    }

    pub fn round_name(&self) -> &'static str {
        if self.iteration().is_some() {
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

    /// Takes a value for each round. Since the first iteration of a loop does one-off work, it
    /// limits the first value to the range of the others.
    pub fn without_warm_up(&self, mut values: Vec<f64>) -> Vec<f64> {
        if let [first, others @ ..] = &mut values[..]
            && others.len() >= 2
            && self.iteration().is_some()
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
            Evidence::None => None,
        };
        self.members
            .iter()
            .filter_map(|member| Some((member.subject.index, wait(member)? as i64)))
            .collect()
    }
}

/// A worker's rounds before they are matched.
struct Candidate<'a> {
    subject: &'a Subject<'a>,
    rounds: Cow<'a, [Round]>,
}

/// Joins neighbouring rounds, for a worker that has had to join fewer than another.
fn joined(rounds: &[Round], count: usize) -> Cow<'_, [Round]> {
    let join = |rounds: &[Round]| {
        let mut sum = rounds[0].clone();
        for next in &rounds[1..] {
            sum.length = sum.length.saturating_add(next.length);
            sum.wait = sum.wait.saturating_add(next.wait);
            sum.longest = std::cmp::max_by_key(sum.longest, next.longest, |(_, length)| *length);
            sum.profile.add(&next.profile, |name| name);
        }
        sum
    };
    if count > 1 {
        rounds.chunks(count).map(join).collect()
    } else {
        rounds.into()
    }
}

/// Returns the rounds of `reference` that have a partner, if its round 0 is the other's `shift`.
fn overlap(reference: &[Round], other: &[Round], shift: isize) -> Range<usize> {
    let end = (other.len() as isize - shift).clamp(0, reference.len() as isize);
    (-shift).clamp(0, end) as usize..end as usize
}

/// Lists the lengths of matched rounds. The first and the last may be cut short, and are left out.
fn lengths(
    reference: &[Round],
    other: &[Round],
    shift: isize,
) -> impl Iterator<Item = [f64; 2]> + Clone {
    let both = overlap(reference, other, shift);
    let pair = move |at: usize| {
        [
            reference[at].length,
            other[at.wrapping_add_signed(shift)].length,
        ]
        .map(|ns| ns as f64)
    };
    (both.start + 1..both.end.saturating_sub(1)).map(pair)
}

/// Returns the index of the other's round that belongs to the reference's first.
fn shift(reference: &Candidate, other: &Candidate) -> isize {
    let is_numbered = |own: &Candidate| own.subject.data.timeline.is_numbered;
    let (ours, theirs) = (&*reference.rounds, &*other.rounds);
    if is_numbered(reference) && is_numbered(other) {
        let before = |rounds: &[Round], first: &Round| {
            rounds.partition_point(|round| round.number < first.number) as isize
        };
        return before(theirs, &ours[0]) - before(ours, &theirs[0]);
    }
    let mismatch = |shift: isize| {
        let pairs = lengths(ours, theirs, shift);
        let count = pairs.clone().count();
        (count >= 3.max(ours.len() / 2))
            .then(|| pairs.map(|[a, b]| (a - b).abs()).sum::<f64>() / count as f64)
    };
    let reach = (ours.len().abs_diff(theirs.len()) + SLACK).min(MAX_SHIFT) as isize;
    let best = (-reach..=reach)
        .filter_map(|shift| Some((mismatch(shift)?, shift)))
        .min_by(|a, b| a.0.total_cmp(&b.0));
    best.filter(|(least, _)| mismatch(0).is_none_or(|unshifted| *least < unshifted / 2.0))
        .map_or(0, |(_, shift)| shift)
}

fn is_in_step(reference: &Candidate, other: &Candidate, shift: isize) -> bool {
    let skew = if other.subject.data.timeline.has_nccl {
        0.0
    } else {
        MAX_SKEW_ON_HOSTS_NS
    };
    let (reference, other) = (&*reference.rounds, &*other.rounds);
    let pairs = lengths(reference, other, shift);
    if pairs.clone().count() < 2 {
        return reference.len().abs_diff(other.len()) <= 1
            && !overlap(reference, other, shift).is_empty();
    }
    let [ours, theirs] = pairs.fold([0.0; 2], |[a, b], [own, their]| [a + own, b + their]);
    2 * overlap(reference, other, shift).len() >= reference.len()
        && (ours - theirs).abs() <= MAX_MISMATCH * ours.max(theirs) + skew
}

/// Cuts each candidate's rounds to those that all have. Returns no team if there are none.
fn team<'a>(shifted: Vec<(Candidate<'a>, isize)>, evidence: Evidence) -> Option<Team<'a>> {
    let first = shifted.iter().map(|(_, shift)| -shift).max()?;
    let end = shifted
        .iter()
        .map(|(own, shift)| own.rounds.len() as isize - shift)
        .min()?;
    let counts_differ = shifted
        .iter()
        .any(|(own, _)| own.rounds.len() as isize != end - first);
    let member = |(own, shift): (Candidate<'a>, isize)| {
        let common = (first + shift) as usize..(end + shift) as usize;
        let rounds: Cow<[Round]> = match own.rounds {
            Cow::Borrowed(rounds) => rounds[common].into(),
            Cow::Owned(rounds) => rounds[common].to_vec().into(),
        };
        Member {
            subject: own.subject,
            waits: rounds.iter().map(|round| round.wait as f64).collect(),
            rounds,
        }
    };
    (first < end).then(|| Team {
        members: shifted.into_iter().map(member).collect(),
        evidence,
        counts_differ,
        is_one_step: false,
    })
}

/// Splits off the candidates that are in step with the one whose count of rounds is the median.
fn take_those_in_step<'a>(candidates: &mut Vec<Candidate<'a>>) -> Vec<(Candidate<'a>, isize)> {
    let mut by_count = Vec::from_iter(candidates.iter());
    by_count.sort_by_key(|own| own.rounds.len());
    let reference = by_count[by_count.len() / 2];
    let matched = |own: &Candidate| {
        Some(shift(reference, own)).filter(|shift| is_in_step(reference, own, *shift))
    };
    let shifts = Vec::from_iter(candidates.iter().map(|own| {
        if std::ptr::eq(own, reference) {
            Some(0)
        } else {
            matched(own)
        }
    }));
    let mut taken = Vec::new();
    for (own, shift) in std::mem::take(candidates).into_iter().zip(shifts) {
        match shift {
            Some(shift) => taken.push((own, shift)),
            None => candidates.push(own),
        }
    }
    taken
}

fn teams_by_calls(mut candidates: Vec<Candidate>) -> Vec<Team> {
    let mut groups = Vec::new();
    while !candidates.is_empty() && groups.len() < MAX_TEAMS {
        groups.push(take_those_in_step(&mut candidates));
    }
    groups.extend(candidates.into_iter().map(|own| vec![(own, 0)]));
    groups
        .into_iter()
        .filter_map(|group| team(group, Evidence::Calls))
        .collect()
}

/// Workers with no traced communication may still wait for each other inside ranges.
fn team_by_ranges(mut candidates: Vec<Candidate>) -> Option<Team> {
    let mut group = take_those_in_step(&mut candidates);
    if !candidates.is_empty() {
        group = candidates
            .into_iter()
            .chain(group.into_iter().map(|(own, _)| own))
            .map(|own| (own, 0))
            .collect();
        group.sort_by_key(|(own, _)| own.subject.index);
        return team(group, Evidence::None);
    }
    let mut team = team(group, Evidence::None)?;
    let ranges = mirror::waiting_ranges(
        &team
            .members
            .iter()
            .map(|member| mirror::Side {
                rounds: &member.rounds,
                timeline: &member.subject.data.timeline,
            })
            .collect::<Vec<_>>(),
    );
    if !ranges.is_empty() {
        for member in &mut team.members {
            let side = mirror::Side {
                rounds: &member.rounds,
                timeline: &member.subject.data.timeline,
            };
            member.waits = member
                .rounds
                .iter()
                .map(|round| ranges.iter().map(|name| side.own_time(round, name)).sum())
                .collect();
        }
        team.evidence = Evidence::Ranges(ranges);
    }
    Some(team)
}

/// Sorts the workers into teams. Only those with the same loop and the same communicator can match.
pub fn form<'a>(run: &'a Run<'a>) -> Vec<Team<'a>> {
    let mut alike = BTreeMap::<_, Vec<&Subject>>::new();
    for subject in &run.workers {
        let timeline = &subject.data.timeline;
        if timeline.rounds.iter().any(|round| round.length > 0) {
            let members = timeline
                .communicator
                .map_or(0, |communicator| communicator.members);
            alike
                .entry((
                    timeline.has_mpi || timeline.has_nccl,
                    members,
                    &timeline.iteration,
                ))
                .or_default()
                .push(subject);
        }
    }
    let mut teams = Vec::new();
    for ((communicates, ..), subjects) in alike {
        let stride = |subject: &Subject| subject.data.timeline.stride.max(1) as usize;
        let widest = subjects
            .iter()
            .map(|subject| stride(subject))
            .max()
            .unwrap_or(1);
        let candidate = |subject: &'a Subject| Candidate {
            subject,
            rounds: joined(&subject.data.timeline.rounds, widest / stride(subject)),
        };
        let candidates = Vec::from_iter(subjects.into_iter().map(candidate));
        match communicates {
            true => teams.extend(teams_by_calls(candidates)),
            false => teams.extend(team_by_ranges(candidates).map(|team| Team {
                is_one_step: run.is_one_step,
                ..team
            })),
        }
    }
    teams.sort_by_key(|team| team.members[0].subject.index);
    teams
}
