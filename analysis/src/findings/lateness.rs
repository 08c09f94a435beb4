//! Measures how late each worker is in each round, and decides what stands out from the noise.
//!
//! A worker is late by as much as it has worked longer than the median of the others, but by no
//! more than one of them has waited longer than it. Both are durations on one clock each.

use super::team::{Evidence, Member, Team};
use crate::statistics::{median, median_of_others, percentile, signed_rank_score, sorted};

/// A delay must take this share of the span.
pub const MIN_SHARE: f64 = 0.075;
/// A smaller share is enough for steady lateness that GPUs have timed.
const MIN_STEADY_SHARE_ON_GPUS: f64 = 0.025;
/// The signed-rank test is run on at most this many blocks of rounds. Longer blocks even out a
/// program in which only one of many collectives is late.
const MAX_BLOCKS: usize = 48;
/// The score that the test needs is lower by this much for a delay of at least [`MIN_SHARE`].
const SCORE_RELIEF: f64 = 0.4;
/// A stall is this many times the worst lateness of a typical other worker.
const STALL_FACTOR: f64 = 3.0;
/// If the others stall too, a stall of [`MIN_SHARE`] counts at this many times the 90th percentile.
const LONE_STALL_FACTOR: f64 = 10.0;
/// A busy node's scheduler can hold a process back for nearly this long. A shorter stall counts
/// only if it recurs so often.
pub const MIN_STALL_ON_HOSTS_NS: f64 = 40e6;
const MIN_RECURRENCES: usize = 4;
/// Chance rarely reaches this many times the median change from round to round. The second factor
/// is divided by the number of changes, and added.
const CHANCE_FACTOR: f64 = 4.0;
const CHANCE_FACTOR_OF_ONE_CHANGE: f64 = 40.0;
/// With too few rounds to measure the noise, a delay must take this share of the span.
const MIN_SHARE_UNMEASURED: f64 = 0.2;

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
        Evidence::None { is_one_step: false } => 0.0,
        // Outside a loop, a longer time on the host may be an earlier start.
        Evidence::None { .. } if team.iteration.is_none() => {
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
        // Rounds may be matched one apart, so the round before counts too.
        let nearby = round.saturating_sub(1)..team.until_the_wait(round).end;
        let works = sorted(team.members.iter().map(|member| work(team, member, round)));
        for (member, own) in team.members.iter().zip(&mut lateness) {
            let work = work(team, member, round);
            let waited = nearby
                .clone()
                .map(|at| longest_waits[at] - member.waits[at]);
            let limit = match team.evidence {
                Evidence::None { .. } => f64::MAX,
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

/// `chance` is the lateness that a single round rarely reaches by chance.
fn is_steadily_late(team: &Team, own: &[f64], span: f64, chance: Option<f64>) -> bool {
    // A few stalls of another worker must not hide that this one is late in all other rounds.
    let floor = -percentile(own.iter().map(|ns| ns.abs()), 0.9);
    let total: f64 = own.iter().map(|ns| ns.max(floor)).sum();
    let own = &own[usize::from(team.has_warm_up)..];
    let blocks = Vec::from_iter(
        own.chunks(own.len().div_ceil(MAX_BLOCKS))
            .map(|block| block.iter().sum::<f64>()),
    );
    // Nor is a worker late throughout if a few stalls of its own make up the total.
    let is_spread = median(blocks.iter().copied())
        .is_some_and(|usual| usual * blocks.len() as f64 >= total / 10.0);
    let margin = signed_rank_score(&blocks) - needed_score(team.members.len());
    // Signs and ranks prove nothing in a few rounds, but a size far beyond the noise does.
    let dwarfs_the_noise = chance.is_some_and(|chance| {
        median(own.iter().copied()).unwrap_or(0.0) * (own.len() as f64).sqrt() > chance
    });
    let is_large = total >= MIN_SHARE * span && (margin >= -SCORE_RELIEF || dwarfs_the_noise);
    is_spread
        && (is_large
            || team.is_timed_on_gpus() && total >= MIN_STEADY_SHARE_ON_GPUS * span && margin >= 0.0)
}

/// Drops the delays that most members share. It is then the few others that have little to do.
fn of_a_minority(delays: Vec<Delay>, members: usize) -> Vec<Delay> {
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
            <= members
    };
    let kept = Vec::from_iter(delays.iter().map(is_minority));
    delays
        .into_iter()
        .zip(kept)
        .filter_map(|(delay, is_kept)| is_kept.then_some(delay))
        .collect()
}

impl Lateness {
    /// Returns the lateness that the change from round to round rarely reaches by chance, or `None`
    /// if there are too few rounds to tell. With few changes the estimate is poor, and the bar
    /// higher.
    fn beyond_chance(&self, team: &Team, span: f64) -> Option<f64> {
        // The round after the last collective is often all but empty.
        let is_substantial = |round: &usize| {
            team.members[0].rounds[*round].length as f64 * team.rounds().len() as f64 > span / 50.0
        };
        let rounds = Vec::from_iter(team.rounds().filter(is_substantial));
        let judged = &rounds[usize::from(team.has_warm_up).min(rounds.len())..];
        let changes = self.0.iter().flat_map(|own| {
            judged
                .windows(2)
                .map(|pair| (own[pair[1]] - own[pair[0]]).abs())
        });
        let freedom = (self.0.len() - 1) * judged.len().saturating_sub(1);
        median(changes)
            .filter(|_| rounds.len() >= 3)
            .map(|typical| typical * (CHANCE_FACTOR + CHANCE_FACTOR_OF_ONE_CHANGE / freedom as f64))
    }

    /// Finds the members that are late throughout, and those that stall in some rounds.
    pub fn delays(&self, team: &Team) -> Vec<Delay> {
        let span = team.span();
        if team.members.len() < 2 || span <= 0.0 {
            return Vec::new();
        }
        let chance = self.beyond_chance(team, span);
        let is_steady = Vec::from_iter(
            self.0
                .iter()
                .map(|own| is_steadily_late(team, own, span, chance)),
        );
        let usual = |member: usize| {
            if is_steady[member] {
                percentile(self.0[member].iter().copied(), 0.75)
            } else {
                0.0
            }
        };
        let worsts = Vec::from_iter(
            (0..self.0.len())
                .map(|member| self.0[member].iter().copied().fold(0.0, f64::max) - usual(member)),
        );
        let all_worsts = sorted(worsts.iter().copied());
        let lone = (LONE_STALL_FACTOR
            * percentile(self.0.iter().flatten().map(|ns| ns.abs()), 0.9))
        .max(MIN_SHARE * span);
        let mut delays = Vec::new();
        for (member, own) in self.0.iter().enumerate() {
            let (usual, noise) = (
                usual(member),
                lone.min(STALL_FACTOR * median_of_others(&all_worsts, worsts[member])),
            );
            // A stall must also dwarf the lateness that the member has in most rounds.
            let least = noise.max(chance.unwrap_or(0.0)).max(STALL_FACTOR * usual);
            let judged = usize::from(team.has_warm_up)..own.len();
            let mut stalls =
                Vec::from_iter(judged.clone().filter(|round| own[*round] - usual > least));
            let is_throughout = 2 * stalls.len() > judged.len() && !is_steady[member];
            if !team.is_timed_on_gpus() && stalls.len() < MIN_RECURRENCES {
                stalls.retain(|round| own[*round] - usual > MIN_STALL_ON_HOSTS_NS);
            }
            if is_steady[member] {
                delays.push(Delay {
                    member,
                    stalls: None,
                });
                // Without iterations, its stalls would only say the same again.
                if team.iteration.is_none() {
                    continue;
                }
            }
            let share = if chance.is_some() {
                MIN_SHARE
            } else {
                MIN_SHARE_UNMEASURED
            };
            if stalls.iter().map(|round| own[*round] - usual).sum::<f64>() >= share * span {
                delays.push(Delay {
                    member,
                    stalls: Some(stalls).filter(|_| !is_throughout),
                });
            }
        }
        of_a_minority(delays, team.members.len())
    }

    /// Returns the time for which the team waits for whichever member is last.
    pub fn imbalance(&self, team: &Team) -> f64 {
        team.rounds()
            .map(|round| self.0.iter().map(|own| own[round]).fold(0.0, f64::max))
            .sum()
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
