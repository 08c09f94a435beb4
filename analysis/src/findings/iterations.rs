//! Describes a team's loop: its start-up, its steady time and its outliers.

use super::cause::{self, Cause};
use super::late;
use super::lateness::{Delay, Lateness, MIN_SHARE, MIN_STALL_ON_HOSTS_NS};
use super::model::{Finding, FindingKind, Iterations, Outlier};
use super::run::iteration_list;
use super::team::{Member, Team};
use crate::digest::model::Round;
use crate::digest::{EXPLAINING_SHARE, WARM_UP_FACTOR};
use crate::statistics::{median, sorted};
use crate::units::time;

/// An outlier is longer than the steady time by this share of it, and by this many times the median
/// deviation from it.
const MIN_EXCESS: f64 = 0.25;
const MIN_DEVIATIONS: f64 = 8.0;
const MAX_OUTLIERS: usize = 100;
const MAX_COLUMNS: usize = 128;

/// The lengths of a team's iterations.
struct Pace {
    /// The longest iteration of each round, as the median member has it.
    lengths: Vec<f64>,
    steady: f64,
    /// So many rounds at the start are slow.
    warm_up: usize,
    outliers: Vec<usize>,
}

fn each(round: &Round, ns: f64) -> f64 {
    ns / f64::from(round.profile.count.max(1))
}

impl Pace {
    fn of(team: &Team) -> Option<Pace> {
        team.iteration?;
        let by_round = |value: fn(&Round) -> f64| {
            team.rounds()
                .map(move |at| team.median_of(|member| value(&member.rounds[at])))
        };
        let lengths = Vec::from_iter(by_round(|round| round.longest.1 as f64));
        let steady = median(by_round(|round| each(round, round.length as f64)))?;
        // Where a round holds many iterations, its longest is usually above the steady time.
        let usual = median(lengths.iter().copied())?;
        let deviation = median(lengths.iter().map(|length| (length - usual).abs()))?;
        let limit = usual + (usual * MIN_EXCESS).max(deviation * MIN_DEVIATIONS);
        let warm_up = lengths
            .iter()
            .take_while(|length| team.has_warm_up && **length > usual * WARM_UP_FACTOR)
            .count();
        let outliers = (warm_up.max(team.has_warm_up.into())..lengths.len())
            .filter(|at| lengths[*at] > limit)
            .collect();
        Some(Pace {
            lengths,
            steady,
            warm_up,
            outliers,
        })
    }

    fn excess(&self, round: usize) -> f64 {
        self.lengths[round] - self.steady
    }
}

/// Returns the member whose unusual lateness explains a long round, with the round of that
/// lateness.
fn culprit(
    lateness: &Lateness,
    usual: &[f64],
    round: usize,
    excess: f64,
) -> Option<(usize, usize)> {
    let unusual =
        |(member, at): &(usize, usize)| lateness.0[*member][*at] - usual[*member].max(0.0);
    [round, round.saturating_sub(1)].into_iter().find_map(|at| {
        let latest = (0..usual.len())
            .map(|member| (member, at))
            .max_by(|a, b| unusual(a).total_cmp(&unusual(b)));
        latest.filter(|latest| unusual(latest) >= excess * EXPLAINING_SHARE)
    })
}

/// Finds what a member did in a round that it does not do in the others.
fn unusual_work(member: &Member, round: usize, excess: f64) -> Cause {
    let own = &member.rounds[round];
    cause::find(
        (member, &own.profile),
        member.rounds.iter().map(|other| (member, &other.profile)),
        each(own, excess),
    )
}

fn outliers(team: &Team, lateness: &Lateness, delays: &[Delay], pace: &Pace) -> Vec<Outlier> {
    let usual = Vec::from_iter(
        lateness
            .0
            .iter()
            .map(|own| median(own.iter().copied()).unwrap_or(0.0)),
    );
    let caused = |(member, round): (usize, usize), length: f64| Outlier {
        iteration: team.members[member].rounds[round].longest.0,
        length_ns: length as i64,
        worker_index: Some(team.members[member].subject.index),
        range: late::cause_of(team, lateness, member, Some(round))
            .range
            .as_deref()
            .map(Into::into),
    };
    let stalls = delays.iter().flat_map(|delay| {
        delay
            .stalls
            .iter()
            .flatten()
            .map(|round| (delay.member, *round))
    });
    let stalls = stalls.take(MAX_OUTLIERS).map(|(member, round)| {
        caused(
            (member, round),
            team.members[member].rounds[round].longest.1 as f64,
        )
    });
    let mut longest_first = pace.outliers.clone();
    longest_first.sort_by(|a, b| pace.lengths[*b].total_cmp(&pace.lengths[*a]));
    let others = longest_first.into_iter().take(MAX_OUTLIERS).map(|round| {
        match culprit(lateness, &usual, round, pace.excess(round)) {
            Some(culprit) => caused(culprit, pace.lengths[round]),
            None => Outlier {
                iteration: team.members[0].rounds[round].longest.0,
                length_ns: pace.lengths[round] as i64,
                worker_index: None,
                range: unusual_work(&team.members[0], round, pace.excess(round))
                    .range
                    .as_deref()
                    .map(Into::into),
            },
        }
    });
    let mut all = Vec::from_iter(stalls.chain(others));
    all.sort_by_key(|outlier| outlier.iteration);
    all.dedup_by_key(|outlier| outlier.iteration);
    all
}

pub fn describe(team: &Team, lateness: &Lateness, delays: &[Delay]) -> Option<Iterations> {
    let (pace, first) = (Pace::of(team)?, &team.members[0]);
    let count = |rounds: &[Round]| {
        rounds
            .iter()
            .fold(0_u32, |sum, round| sum.saturating_add(round.profile.count))
    };
    let start_up = |member: &Member| {
        let warm_up = member.rounds[..pace.warm_up]
            .iter()
            .map(|round| round.length as f64);
        member.subject.data.timeline.start as f64 + warm_up.sum::<f64>()
    };
    let width = team.rounds().len().div_ceil(MAX_COLUMNS);
    let work = |member: &Member| {
        let works = Vec::from_iter(
            team.rounds()
                .map(|at| each(&member.rounds[at], member.work(at)) as i64),
        );
        works
            .chunks(width)
            .map(|column| column.iter().copied().max().unwrap_or(0))
            .collect()
    };
    Some(Iterations {
        name: team.iteration?.to_string(),
        count: count(&first.rounds),
        // A narrowed scope, or a series of windows, has not seen the start.
        start_up_ns: first
            .subject
            .data
            .timeline
            .outside
            .as_ref()
            .map(|_| team.median_of(start_up) as i64),
        warm_up_count: count(&first.rounds[..pace.warm_up]),
        steady_ns: pace.steady as i64,
        outliers: outliers(team, lateness, delays, &pace),
        columns: first
            .rounds
            .iter()
            .step_by(width)
            .map(|round| round.number)
            .collect(),
        worker_indexes: team
            .members
            .iter()
            .map(|member| member.subject.index)
            .collect(),
        work_ns: team.members.iter().map(work).collect(),
    })
}

/// Words the `slow_iteration` finding for the outliers that would be slow with no late worker too.
pub fn slow_for_all(team: &Team) -> Option<Finding> {
    let (pace, first) = (Pace::of(team)?, &team.members[0]);
    let least_wait = |round: usize| {
        team.members
            .iter()
            .map(|member| member.waits[round])
            .fold(f64::MAX, f64::min)
    };
    let usual_work = |round: usize| {
        sorted(team.members.iter().map(|member| member.work(round)))[(team.members.len() - 1) / 2]
    };
    let unhindered = Vec::from_iter(
        team.rounds()
            .map(|round| usual_work(round) + least_wait(round)),
    );
    let usual = median(unhindered.iter().copied())?;
    let is_shared =
        |round: usize| unhindered[round] - usual >= pace.excess(round) * EXPLAINING_SHARE;
    let is_clear =
        |round: usize| team.is_timed_on_gpus() || pace.excess(round) >= MIN_STALL_ON_HOSTS_NS;
    let rounds = Vec::from_iter(
        pace.outliers
            .iter()
            .copied()
            .filter(|round| is_shared(*round) && is_clear(*round)),
    );
    let lost: f64 = rounds.iter().map(|round| pace.excess(*round)).sum();
    let worst = *rounds
        .iter()
        .max_by(|a, b| pace.lengths[**a].total_cmp(&pace.lengths[**b]))?;
    if lost < MIN_SHARE * team.span() {
        return None;
    }
    // A range is the cause only if most workers lose the time in it, and not by waiting.
    let causes = Vec::from_iter(
        team.members
            .iter()
            .take(cause::MAX_PEERS)
            .map(|member| unusual_work(member, worst, pace.excess(worst))),
    );
    let shared = causes
        .iter()
        .find(|cause| 2 * causes.iter().filter(|other| other == cause).count() > causes.len());
    let cause = shared.cloned().unwrap_or_default();
    let numbers = Vec::from_iter(rounds.iter().map(|round| first.rounds[*round].longest.0));
    let (number, place) = (
        first.rounds[worst].longest.0,
        cause.place(!first.subject.data.gpus.is_empty()),
    );
    let text = format!(
        "The job loses {} of {} in {}{}. Iteration {number} takes {} against the usual {}{}. See \
         what runs there with --iterations {number}.",
        time(lost),
        time(team.span()),
        iteration_list(&numbers),
        if team.members.len() > 1 {
            ", and no one worker stands out"
        } else {
            ""
        },
        time(pace.lengths[worst]),
        time(pace.steady),
        if cause.range.is_some() {
            format!(", with most of the difference{place}")
        } else {
            String::new()
        },
    );
    let only = if team.members.len() == 1 {
        vec![first.subject]
    } else {
        Vec::new()
    };
    Some(Finding {
        range: cause.range.as_deref().map(Into::into),
        iterations: Some(numbers),
        ..Finding::new(FindingKind::SlowIteration, text, Some(lost)).blaming(&only)
    })
}
