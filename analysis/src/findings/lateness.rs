//! Measures how late each worker is in each round, and decides what stands out from the noise.
//!
//! A worker is late by as much as it has worked longer than the median of the others, but by no more
//! than one of them has waited longer than it. Both are durations on one clock each.

use super::team::{Evidence, Member, Team};
use crate::statistics::{median, median_of_others, signed_rank_score, sorted};

/// A delay must take this share of the span.
pub const MIN_SHARE: f64 = 0.075;
/// A smaller share is enough for steady lateness that GPUs have timed.
const MIN_STEADY_SHARE_ON_GPUS: f64 = 0.025;
/// The signed-rank test is run on at most this many blocks of rounds. Longer blocks even out a
/// program in which only one of many collectives is late.
const MAX_BLOCKS: usize = 48;
/// The score that the test needs is lower by this much for a delay of at least [`MIN_SHARE`].
const SCORE_RELIEF: f64 = 0.5;
/// A stall is this many times the worst lateness of a typical other worker.
const STALL_FACTOR: f64 = 3.0;
/// A busy node's scheduler can hold a process back for nearly this long.
pub const MIN_STALL_ON_HOSTS_NS: f64 = 40e6;

/// How late each member of a team is in each round. An early member has a negative value.
pub struct Lateness(pub Vec<Vec<f64>>);

/// Lateness of one member that stands out.
pub struct Delay {
    pub member: usize,
    /// The rounds in which it stalled, or `None` if it is late throughout.
    pub stalls: Option<Vec<usize>>,
}

/// Returns the time that each member has spent on work in a round, as far as that can be compared.
fn work(team: &Team, member: &Member, round: usize) -> f64 {
    match team.evidence {
        Evidence::None if !team.is_one_step => 0.0,
        // Outside a loop, a longer time on the host may be an earlier start.
        Evidence::None if team.iteration().is_none() => {
            member.rounds[round].profile.compute_ns.into()
        }
        _ => member.work(round),
    }
}

pub fn measure(team: &Team) -> Lateness {
    let mut lateness = vec![vec![0.0; team.rounds().len()]; team.members.len()];
    let longest_wait = |round: usize| {
        team.members
            .iter()
            .map(|member| member.waits[round])
            .fold(0.0, f64::max)
    };
    let longest_waits = Vec::from_iter(team.rounds().map(longest_wait));
    for round in team.rounds().filter(|_| team.members.len() > 1) {
        let works = sorted(team.members.iter().map(|member| work(team, member, round)));
        for (member, own) in team.members.iter().zip(&mut lateness) {
            let work = work(team, member, round);
            // Work at the end of one round makes the others wait in the next.
            let waited = (round..team.rounds().end.min(round + 2))
                .map(|at| longest_waits[at] - member.waits[at]);
            let limit = match team.evidence {
                Evidence::None => f64::MAX,
                _ => waited.fold(0.0, f64::max),
            };
            own[round] = (work - median_of_others(&works, work)).min(limit);
        }
    }
    Lateness(
        lateness
            .into_iter()
            .map(|own| team.without_warm_up(own))
            .collect(),
    )
}

/// Returns the score that a member needs. It grows with their number, since each is a chance to
/// blame one in error.
fn needed_score(members: usize) -> f64 {
    (2.0 * (25.0 * members as f64).ln()).sqrt()
}

fn is_steadily_late(team: &Team, own: &[f64], span: f64) -> bool {
    // A few stalls of another worker must not hide that this one is late in all other rounds.
    let sizes = sorted(own.iter().map(|ns| ns.abs()));
    let floor = -sizes[(sizes.len() - 1) * 9 / 10];
    let total: f64 = own.iter().map(|ns| ns.max(floor)).sum();
    let blocks = Vec::from_iter(
        own.chunks(own.len().div_ceil(MAX_BLOCKS))
            .map(|block| block.iter().sum::<f64>()),
    );
    // Nor is a worker late throughout if a few stalls of its own make up the total.
    let is_spread = median(blocks.iter().copied())
        .is_some_and(|usual| usual * blocks.len() as f64 >= total / 10.0);
    let margin = signed_rank_score(&blocks) - needed_score(team.members.len());
    let is_large = total >= MIN_SHARE * span && margin >= -SCORE_RELIEF;
    is_spread
        && (is_large
            || team.is_timed_on_gpus() && total >= MIN_STEADY_SHARE_ON_GPUS * span && margin >= 0.0)
}

impl Lateness {
    /// Finds the members that are late throughout, and those that stall in some rounds.
    pub fn delays(&self, team: &Team) -> Vec<Delay> {
        let span = team.span();
        if team.members.len() < 2 || span <= 0.0 {
            return Vec::new();
        }
        let worst = |own: &[f64]| own.iter().copied().fold(0.0, f64::max);
        let is_steady = Vec::from_iter(self.0.iter().map(|own| is_steadily_late(team, own, span)));
        let usual = |member: usize| {
            if is_steady[member] {
                median(self.0[member].iter().copied()).unwrap_or(0.0)
            } else {
                0.0
            }
        };
        let noises =
            Vec::from_iter((0..self.0.len()).map(|member| worst(&self.0[member]) - usual(member)));
        let all_noises = sorted(noises.iter().copied());
        let floor = if team.is_timed_on_gpus() {
            0.0
        } else {
            MIN_STALL_ON_HOSTS_NS
        };
        let mut delays = Vec::new();
        for (member, own) in self.0.iter().enumerate() {
            let noise = STALL_FACTOR * median_of_others(&all_noises, noises[member]);
            // A stall must also dwarf the lateness that the member has in every round.
            let usual = usual(member);
            let least = noise.max(floor).max(STALL_FACTOR * usual);
            let first = usize::from(own.len() > 2 && team.iteration().is_some());
            let stalls =
                Vec::from_iter((first..own.len()).filter(|round| own[*round] - usual > least));
            if is_steady[member] {
                delays.push(Delay {
                    member,
                    stalls: None,
                });
            }
            if stalls.iter().map(|round| own[*round] - usual).sum::<f64>() >= MIN_SHARE * span {
                let is_throughout = 2 * stalls.len() > own.len() && !is_steady[member];
                delays.push(Delay {
                    member,
                    stalls: Some(stalls).filter(|_| !is_throughout),
                });
            }
        }
        // If most workers are behind a few, it is those few that have little to do.
        let steady = delays.iter().filter(|delay| delay.stalls.is_none()).count();
        let stalled_in = |round: &usize| {
            delays
                .iter()
                .filter(|delay| delay.stalls.as_ref().is_some_and(|own| own.contains(round)))
                .count()
        };
        let is_minority = |delay: &Delay| {
            2 * delay
                .stalls
                .as_ref()
                .map_or(steady, |own| stalled_in(&own[0]))
                <= team.members.len()
        };
        let kept = Vec::from_iter(delays.iter().map(is_minority));
        delays
            .into_iter()
            .zip(kept)
            .filter_map(|(delay, is_kept)| is_kept.then_some(delay))
            .collect()
    }

    /// Returns how much sooner the rounds would have ended if `blamed` had been as early as the
    /// latest member that is not `excused`.
    pub fn cost(
        &self,
        blamed: &[usize],
        excused: &[usize],
        rounds: impl Iterator<Item = usize>,
    ) -> f64 {
        let mut is_excused = vec![false; self.0.len()];
        for member in blamed.iter().chain(excused) {
            is_excused[*member] = true;
        }
        let cost = |round: usize| {
            let others = self
                .0
                .iter()
                .zip(&is_excused)
                .filter(|(_, is_excused)| !**is_excused);
            let next = others.map(|(own, _)| own[round]).fold(0.0, f64::max);
            blamed
                .iter()
                .map(|member| self.0[*member][round] - next)
                .fold(0.0, f64::max)
        };
        rounds.map(cost).sum()
    }
}
