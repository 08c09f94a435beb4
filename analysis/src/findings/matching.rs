//! Sorts workers into teams by matching their rounds, without comparing their clocks.
//!
//! Workers that wait for each other leave each collective together, so their rounds are equally
//! long. That is the test of a match, and it also aligns captures that began at different rounds.

use super::mirror;
use super::run::{Run, Subject};
use super::team::{Evidence, Member, Team};
use crate::digest::model::Round;
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// The matched rounds of two workers may differ in length by this share.
const MAX_MISMATCH: f64 = 0.15;
/// On the host they may differ by this much more, as a busy node lets workers leave a call apart.
const MAX_SKEW_ON_HOSTS_NS: f64 = 150e6;
/// Workers that NCCL links cannot drift apart by more than this many of their longest rounds.
const MAX_DRIFT_ROUNDS: f64 = 2.0;
/// Alignments are tried up to this many rounds beyond the difference in the workers' counts.
const SLACK: usize = 4;
const MAX_SHIFT: usize = 64;
/// This bounds the work if no two workers match. The remaining ones stay alone.
const MAX_TEAMS: usize = 128;
/// With at least so many rounds, the first one counts as start-up.
const MIN_ITERATIONS_WITH_WARM_UP: isize = 3;
const MIN_COLLECTIVES_WITH_WARM_UP: isize = 8;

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
            sum.add(next);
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
    // A delay that travels from rank to rank looks like a shift too, so equal counts settle it.
    if ours.len() == theirs.len() {
        return 0;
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
    let has_nccl = other.subject.data.timeline.has_nccl;
    let (reference, other) = (&*reference.rounds, &*other.rounds);
    let pairs = lengths(reference, other, shift);
    if pairs.clone().count() < 2 {
        return reference.len().abs_diff(other.len()) <= 1
            && !overlap(reference, other, shift).is_empty();
    }
    let longest = reference.iter().chain(other).map(|round| round.length);
    let most_drift = MAX_DRIFT_ROUNDS * longest.max().unwrap_or(0) as f64;
    let agree = |[ours, theirs]: [f64; 2]| {
        let mismatch = MAX_MISMATCH * ours.max(theirs);
        let allowed = match has_nccl {
            true => mismatch.min(most_drift),
            false => mismatch + MAX_SKEW_ON_HOSTS_NS,
        };
        (ours - theirs).abs() <= allowed
    };
    let inner = pairs.fold([0.0; 2], |[a, b], [own, their]| [a + own, b + their]);
    // A delay in the first round may show on the others only in a later one.
    let both = overlap(reference, other, shift);
    let first = [
        reference[both.start].length,
        other[both.start.wrapping_add_signed(shift)].length,
    ];
    2 * both.len() >= reference.len()
        && (agree(inner) || agree([inner[0] + first[0] as f64, inner[1] + first[1] as f64]))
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
    let timeline = &shifted[0].0.subject.data.timeline;
    let iteration = timeline.iteration.as_ref();
    let least = if iteration.is_some() {
        MIN_ITERATIONS_WITH_WARM_UP
    } else {
        MIN_COLLECTIVES_WITH_WARM_UP
    };
    let has_warm_up = !timeline.starts_midway && end - first >= least;
    let member = |(own, shift): (Candidate<'a>, isize)| {
        let common = (first + shift) as usize..(end + shift) as usize;
        let rounds: Cow<[Round]> = match own.rounds {
            Cow::Borrowed(rounds) => rounds[common].into(),
            Cow::Owned(rounds) => rounds[common].to_vec().into(),
        };
        Member::new(own.subject, rounds)
    };
    (first < end).then(|| Team {
        members: shifted.into_iter().map(member).collect(),
        evidence,
        iteration,
        counts_differ,
        has_warm_up,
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
fn team_by_ranges(mut candidates: Vec<Candidate>, is_one_step: bool) -> Option<Team> {
    let mut group = take_those_in_step(&mut candidates);
    let are_in_step = candidates.is_empty();
    if !are_in_step {
        group = candidates
            .into_iter()
            .chain(group.into_iter().map(|(own, _)| own))
            .map(|own| (own, 0))
            .collect();
        group.sort_by_key(|(own, _)| own.subject.index);
    }
    let mut team = team(group, Evidence::None { is_one_step })?;
    let ranges = if are_in_step {
        mirror::waiting_ranges(&team)
    } else {
        Vec::new()
    };
    if !ranges.is_empty() {
        for member in &mut team.members {
            let wait = |round| ranges.iter().map(|name| member.own_time(round, name)).sum();
            member.waits = member.rounds.iter().map(wait).collect();
        }
        team.evidence = Evidence::Ranges(ranges);
    }
    Some(team)
}

/// Splits a run into the groups of workers that can wait for each other, directly or through
/// others.
pub fn groups<'a>(run: &'a Run<'a>) -> Vec<Vec<&'a Subject<'a>>> {
    // A group is known by its communicators. `None` is that of the workers that do not communicate.
    let mut groups: Vec<(BTreeSet<Option<u32>>, Vec<&Subject>)> = Vec::new();
    for subject in &run.workers {
        let timeline = &subject.data.timeline;
        if timeline.rounds.iter().all(|round| round.length == 0) {
            continue;
        }
        let mut keys =
            BTreeSet::from_iter(timeline.communicators.iter().map(|own| Some(own.members)));
        if keys.is_empty() || timeline.has_nccl {
            keys.insert(subject.communicates().then_some(0));
        }
        let linked =
            Vec::from_iter(groups.extract_if(.., |(theirs, _)| !theirs.is_disjoint(&keys)));
        let mut subjects = vec![subject];
        for (mut their_keys, mut theirs) in linked {
            keys.append(&mut their_keys);
            subjects.append(&mut theirs);
        }
        groups.push((keys, subjects));
    }
    let mut groups = Vec::from_iter(groups.into_iter().map(|(_, subjects)| subjects));
    for subjects in &mut groups {
        subjects.sort_by_key(|subject| subject.index);
    }
    groups.sort_by_key(|subjects| subjects[0].index);
    groups
}

/// Sorts the workers of one group into teams. Only those with the same loop can match.
pub fn teams<'a>(group: &[&'a Subject<'a>], is_one_step: bool) -> Vec<Team<'a>> {
    let mut by_loop = BTreeMap::<_, Vec<&Subject>>::new();
    for subject in group {
        by_loop
            .entry(&subject.data.timeline.iteration)
            .or_default()
            .push(subject);
    }
    let mut teams = Vec::new();
    for subjects in by_loop.into_values() {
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
        match group[0].communicates() {
            true => teams.extend(teams_by_calls(candidates)),
            false => teams.extend(team_by_ranges(candidates, is_one_step)),
        }
    }
    teams.sort_by_key(|team| team.members[0].subject.index);
    teams
}

/// Makes a team with a single round of each worker's time outside its rounds and in the first
/// `count` of them. Returns `None` unless those times are equally long, as they are for workers
/// that start and end together.
pub fn as_one_round<'a>(subjects: &[&'a Subject<'a>], count: usize) -> Option<Team<'a>> {
    let member = |subject: &&'a Subject<'a>| {
        let timeline = &subject.data.timeline;
        let mut sum = timeline.outside.clone()?;
        for round in timeline.rounds.iter().take(count) {
            sum.add(round);
        }
        sum.profile.count = 1;
        Some(Member::new(subject, vec![sum].into()))
    };
    let members: Vec<Member> = subjects.iter().map(member).collect::<Option<_>>()?;
    let lengths = || members.iter().map(|member| member.rounds[0].length);
    let (least, most) = (lengths().min()? as f64, lengths().max()? as f64);
    let team = Team {
        members,
        evidence: Evidence::Calls,
        iteration: None,
        counts_differ: false,
        has_warm_up: false,
    };
    (most - least <= MAX_MISMATCH * most + MAX_SKEW_ON_HOSTS_NS).then_some(team)
}
