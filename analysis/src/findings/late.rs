//! Words the findings about workers that make the others wait: `late_rank` and `slow_iteration`.

use super::cause::{self, Cause};
use super::lateness::{Delay, Lateness, MIN_SHARE};
use super::model::{Finding, FindingKind};
use super::run::{iteration_list, list, plain, quoted, who};
use super::team::{Evidence, Member, Team};
use crate::digest::model::{Profile, Text};
use crate::kernel_names::function_of;
use crate::statistics::median;
use crate::units::time;
use std::collections::BTreeMap;

const TRACE_IT: &str = "To be sure, trace their communication: add mpi to --nsys for MPI, or cuda \
                        for NCCL. nsys cannot trace gloo.";
const SHARED_COMMUNICATOR: &str = "NCCL's communicators are not known, so this holds only if the \
                                   late workers share one with the others.";

/// Returns by how much a member is late for each iteration or collective, in a round or overall.
fn late_by(team: &Team, lateness: &Lateness, member: usize, round: Option<usize>) -> f64 {
    let rounds = round.map_or(team.rounds(), |round| round..round + 1);
    let count: f64 = rounds
        .clone()
        .map(|round| f64::from(team.members[member].rounds[round].profile.count))
        .sum();
    let own = &lateness.0[member][rounds];
    // A rare stall of its own or of another worker is not a part of what happens in each round.
    let usual = median(own.iter().copied()).unwrap_or(0.0) * own.len() as f64;
    let total = own.iter().sum::<f64>();
    (if team.iteration.is_some() && usual > total / 2.0 {
        usual
    } else {
        total
    }) / count.max(1.0)
}

pub fn cause_of<'a>(
    team: &'a Team<'a>,
    lateness: &Lateness,
    member: usize,
    round: Option<usize>,
) -> Cause {
    let sample = |member: &'a Member<'a>| (member, member.profile(round));
    let others = Vec::from_iter(
        team.members
            .iter()
            .enumerate()
            .filter(|(index, _)| *index != member)
            .map(|(_, other)| sample(other)),
    );
    cause::find(
        sample(&team.members[member]),
        others.into_iter(),
        late_by(team, lateness, member, round),
    )
}

/// Names the one or two calls in which the members spend most of their waiting.
pub fn main_waits<'a>(samples: impl Iterator<Item = (&'a Member<'a>, &'a Profile)>) -> String {
    let mut totals = BTreeMap::<&Text, f32>::new();
    for (member, profile) in samples {
        for (name, ns) in &profile.waits {
            *totals.entry(member.name(*name)).or_default() += ns;
        }
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by(|a, b| b.1.total_cmp(&a.1));
    let main = totals
        .iter()
        .take(2)
        .filter(|(_, ns)| *ns >= totals[0].1 / 2.0);
    match Vec::from_iter(main.map(|(name, _)| plain(function_of(name)))) {
        names if names.is_empty() => "communication".into(),
        names => list(&names),
    }
}

/// Members that are late in the same rounds and for the same cause.
struct Group<'a> {
    members: Vec<usize>,
    stalls: Option<&'a [usize]>,
    cause: &'a Cause,
}

fn waiting_clause(team: &Team, group: &Group, them: &str) -> String {
    let others = team
        .members
        .iter()
        .enumerate()
        .filter(|(index, _)| !group.members.contains(index))
        .map(|(_, other)| other);
    let (subject, s) = if team.members.len() - group.members.len() == 1 {
        ("the other worker", "s")
    } else {
        ("the other workers", "")
    };
    match &team.evidence {
        Evidence::Calls => {
            let rounds = match group.stalls {
                Some(stalls) => Vec::from_iter(
                    stalls
                        .iter()
                        .flat_map(|round| team.until_the_wait(*round))
                        .map(Some),
                ),
                None => vec![None],
            };
            let samples = others.flat_map(|other| {
                rounds
                    .iter()
                    .map(move |round| (other, other.profile(*round)))
            });
            format!("{subject} wait{s} for {them} in {}", main_waits(samples))
        }
        Evidence::Ranges(ranges) => {
            let name = |range: &Text| {
                if range.is_empty() {
                    "code with no range".into()
                } else {
                    quoted(range)
                }
            };
            format!(
                "{subject} seem{s} to wait for {them} in {}",
                list(&Vec::from_iter(ranges.iter().take(3).map(name)))
            )
        }
        Evidence::None { .. } => format!("no waiting for {them} was recorded"),
    }
}

fn finding(team: &Team, lateness: &Lateness, group: &Group, delays: &[Delay]) -> Finding {
    let steady = Vec::from_iter(
        delays
            .iter()
            .filter(|delay| delay.stalls.is_none())
            .map(|delay| delay.member),
    );
    // The rounds in which a steadily late member also stalls have a finding of their own.
    let own = delays
        .iter()
        .filter(|delay| group.members.contains(&delay.member));
    let stalled = Vec::from_iter(own.flat_map(|delay| delay.stalls.iter().flatten()));
    let (worst, count) = (group.members[0], group.members.len());
    let subjects = Vec::from_iter(
        group
            .members
            .iter()
            .map(|member| team.members[*member].subject),
    );
    let (lost, each) = match group.stalls {
        None => (
            lateness.cost(
                &group.members,
                &steady,
                team.rounds().filter(|round| !stalled.contains(&round)),
            ),
            late_by(team, lateness, worst, None),
        ),
        Some(stalls) => {
            let total: f64 = stalls.iter().map(|round| lateness.0[worst][*round]).sum();
            (
                lateness.cost(&group.members, &[], stalls.iter().copied()),
                total / stalls.len() as f64,
            )
        }
    };
    let numbers = group
        .stalls
        .filter(|_| team.iteration.is_some())
        .map(|stalls| {
            Vec::from_iter(
                stalls
                    .iter()
                    .map(|round| team.members[worst].rounds[*round].longest.0),
            )
        });
    let place = group.cause.place(!subjects[0].data.gpus.is_empty());
    let evidence = match (&numbers, group.stalls) {
        (Some(numbers), _) if numbers.len() == 1 => {
            format!("{} more{place} in {}", time(each), iteration_list(numbers))
        }
        (Some(numbers), _) => format!(
            "about {} more{place} in each of {}",
            time(each),
            iteration_list(numbers)
        ),
        (None, Some([_])) => format!("{} more{place} at one point of the run", time(each)),
        (None, Some(stalls)) => format!(
            "about {} more{place} at each of {} points of the run",
            time(each),
            stalls.len()
        ),
        (None, None) if team.iteration.is_some() => {
            let is_even =
                median(lateness.0[worst].iter().copied()).is_some_and(|usual| usual >= each / 2.0);
            format!(
                "{} more{place} in {} iteration",
                time(each),
                if is_even { "each" } else { "an average" }
            )
        }
        (None, None) => format!("{} more{place} in all", time(lost)),
    };
    // Several workers that always wait less may only have faster collectives among themselves.
    let is_guess = count > 1 && group.stalls.is_none() && team.is_timed_on_gpus();
    let (holds, it, them) = match (count, is_guess) {
        (1, _) => ("holds", "It", "it"),
        (_, false) => ("hold", "The first", "them"),
        (_, true) => ("seem to hold", "The first", "them"),
    };
    let next_step = match team.evidence {
        Evidence::Ranges(_) => TRACE_IT.into(),
        _ if is_guess => format!("{SHARED_COMMUNICATOR} {}", group.cause.next_step()),
        _ => group.cause.next_step().into(),
    };
    let text = format!(
        "{} {holds} the job up by {} of {}. {it} spends {evidence}, and {}. {next_step}",
        who(&subjects),
        time(lost),
        time(team.span()),
        waiting_clause(team, group, them),
    );
    let kind = if numbers.is_some() {
        FindingKind::SlowIteration
    } else {
        FindingKind::LateRank
    };
    Finding {
        range: group.cause.range.as_deref().map(Into::into),
        iterations: numbers,
        ..Finding::new(kind, text, Some(lost)).blaming(&subjects)
    }
}

pub fn findings(team: &Team, lateness: &Lateness, delays: &[Delay]) -> Vec<Finding> {
    let mut groups = BTreeMap::<(Option<Vec<usize>>, Cause), Vec<usize>>::new();
    for Delay { member, stalls } in delays {
        let mut by_cause = BTreeMap::<Cause, Option<Vec<usize>>>::new();
        match stalls {
            None => drop(by_cause.insert(cause_of(team, lateness, *member, None), None)),
            Some(stalls) => {
                for round in stalls {
                    let cause = cause_of(team, lateness, *member, Some(*round));
                    by_cause
                        .entry(cause)
                        .or_default()
                        .get_or_insert_default()
                        .push(*round);
                }
            }
        }
        for (cause, stalls) in by_cause {
            groups.entry((stalls, cause)).or_default().push(*member);
        }
    }
    let total = |member: &usize| lateness.0[*member].iter().sum::<f64>();
    let worded = groups.iter().map(|((stalls, cause), members)| {
        let mut members = members.clone();
        members.sort_by(|a, b| total(b).total_cmp(&total(a)));
        finding(
            team,
            lateness,
            &Group {
                members,
                stalls: stalls.as_deref(),
                cause,
            },
            delays,
        )
    });
    // Lateness costs little if another worker is nearly as late at the same time. The stalls of one
    // worker may be spread over several findings.
    let span = if team.is_timed_on_gpus() {
        0.0
    } else {
        team.span()
    };
    let least = |stalls: &Option<_>| {
        span * if stalls.is_some() {
            MIN_SHARE / 2.0
        } else {
            MIN_SHARE
        }
    };
    let costly = groups
        .keys()
        .zip(worded)
        .filter(|((stalls, _), finding)| finding.lost_ns > Some(least(stalls) as i64));
    costly.map(|(_, finding)| finding).collect()
}

/// Says who makes the others wait in the start-up or after the loop. `team` has that time as its
/// one round. It is no finding, since that time does not grow with the length of the run.
pub fn note_on_the_rest(team: &Team, lateness: &Lateness, loop_ns: f64) -> Option<String> {
    let member = lateness.delays(team).first()?.member;
    let (subject, lost) = (
        team.members[member].subject,
        lateness.cost(&[member], &[], team.rounds()),
    );
    let place = cause_of(team, lateness, member, None).place(!subject.data.gpus.is_empty());
    let text = format!(
        "{} makes the others wait {}{place}, during the start-up or after the loop.",
        who(&[subject]),
        time(lost)
    );
    (lost >= MIN_SHARE * loop_ns).then_some(text)
}
