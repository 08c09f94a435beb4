//! Bounds the offset between the clocks of two workers, from the collectives that they share.
//!
//! Neither can leave a collective before the other has entered it, so each one confines the offset to
//! an interval. A clock is corrected only if it breaks that rule. Lining up the ends instead would
//! invent an offset wherever a busy node lets its workers leave late.

use crate::digest::model::{Meeting, Meetings};

/// The rates of two clocks are taken to differ by at most this much.
const MAX_DRIFT: f64 = 100e-6;
/// One capture may have missed up to so many collectives at its start that the other has.
const MAX_SHIFT: i64 = 192;
/// Collectives are matched by their rhythm only if there are so many pairs, and only if no other
/// match comes within this factor of the best.
const MIN_PAIRS: usize = 5;
const CLEAR_LEAD: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Offset {
    /// This is to be added to the times of the other clock.
    pub correction: i64,
    /// From the first collective to the last, the clocks then differ by no more than this.
    pub error: i64,
}

/// The collectives of a worker, and the time at which its capture starts by its own clock.
#[derive(Clone, Copy)]
pub struct Clocked<'a> {
    pub meetings: &'a Meetings,
    pub origin: i64,
}

type Pairs<'a> = Vec<(&'a Meeting, &'a Meeting)>;

/// Pairs each collective with the one that comes `shift` later in the other's list. Returns `None` if
/// any two are different operations.
fn pairs<'a>(ours: &'a Meetings, theirs: &'a Meetings, shift: i64) -> Option<Pairs<'a>> {
    let partner = |own: &'a Meeting| {
        let wanted = i64::from(own.ordinal) + shift;
        let place = theirs
            .kept
            .binary_search_by_key(&wanted, |other| other.ordinal.into());
        Some((own, &theirs.kept[place.ok()?]))
    };
    let pairs = Vec::from_iter(ours.kept.iter().filter_map(partner));
    pairs
        .iter()
        .all(|(own, other)| own.operation == other.operation)
        .then_some(pairs)
}

/// Returns how much the distance between two partners' times changes from one pair to the next.
fn unsteadiness(pairs: &Pairs, time: fn(&Meeting) -> i64) -> f64 {
    let distance = |(own, other): (&Meeting, &Meeting)| (time(own) - time(other)) as f64;
    let changes = pairs
        .windows(2)
        .map(|two| (distance(two[1]) - distance(two[0])).abs());
    changes.sum::<f64>() / pairs.len().max(2) as f64
}

/// Tells whether the workers are seen to wait for each other: they leave together, though they come
/// apart. NCCL does not tell who takes part, and the stages of a pipeline keep one rhythm too.
fn hold_each_other_back(pairs: &Pairs) -> bool {
    unsteadiness(pairs, |own| own.end) * CLEAR_LEAD < unsteadiness(pairs, |own| own.start)
}

/// The right match is the one in which the ends keep their distance best.
fn matched<'a>(ours: &'a Meetings, theirs: &'a Meetings) -> Option<Pairs<'a>> {
    if ours.is_from_the_start && theirs.is_from_the_start {
        return pairs(ours, theirs, 0);
    }
    let enough = MIN_PAIRS.max(ours.kept.len().min(theirs.kept.len()) / 4);
    let score = |shift| {
        let pairs = pairs(ours, theirs, shift).filter(|pairs| pairs.len() >= enough)?;
        Some((unsteadiness(&pairs, |own| own.end), shift))
    };
    let mut scores = Vec::from_iter((-MAX_SHIFT..=MAX_SHIFT).filter_map(score));
    scores.sort_by(|a, b| a.0.total_cmp(&b.0));
    match scores[..] {
        [(best, shift), (next, _), ..] if best * CLEAR_LEAD < next => pairs(ours, theirs, shift),
        _ => None,
    }
}

/// Returns the offset of the other's clock, or `None` if the collectives do not safely tell it.
pub fn between(reference: Clocked, other: Clocked) -> Option<Offset> {
    if reference.meetings.members != other.meetings.members {
        return None;
    }
    let pairs = matched(reference.meetings, other.meetings)?;
    if reference.meetings.members.is_none() && !hold_each_other_back(&pairs) {
        return None;
    }
    let apart = reference.origin as i128 - other.origin as i128;
    let bounds = |(ours, theirs): &(&Meeting, &Meeting)| {
        [ours.start - theirs.end, ours.end - theirs.start].map(|ns| (i128::from(ns) + apart) as f64)
    };
    let observed = Vec::from_iter(pairs.iter().map(bounds));
    // The bounds of one collective also hold at the next, widened by what the clocks can drift.
    let mut known = observed.clone();
    let forwards = (1..pairs.len()).map(|at| (at - 1, at));
    for (from, to) in forwards.clone().chain(forwards.rev().map(|(a, b)| (b, a))) {
        let (a, b) = (pairs[from].0, pairs[to].0);
        let drift = MAX_DRIFT * (a.end.max(b.end) - a.start.min(b.start)) as f64;
        known[to] = [
            known[to][0].max(known[from][0] - drift),
            known[to][1].min(known[from][1] + drift),
        ];
    }
    if known.iter().any(|[low, high]| low > high) {
        return None;
    }
    let [low, high] = observed
        .into_iter()
        .reduce(|a, b| [a[0].max(b[0]), a[1].min(b[1])])?;
    let correction = if (low..=high).contains(&0.0) {
        0.0
    } else {
        low.midpoint(high)
    };
    let error = known
        .iter()
        .flatten()
        .map(|bound| (bound - correction).abs())
        .fold(0.0, f64::max);
    // The clocks also drift during the collectives that have no partner.
    let (first, last) = (pairs.first()?, pairs.last()?);
    let unpaired = |own: &Meetings, first: &Meeting, last: &Meeting| {
        Some((first.start - own.kept.first()?.start).max(own.kept.last()?.end - last.end))
    };
    let longest = unpaired(reference.meetings, first.0, last.0)?.max(unpaired(
        other.meetings,
        first.1,
        last.1,
    )?);
    let error = error + MAX_DRIFT * longest as f64;
    Some(Offset {
        correction: correction as i64,
        error: error.ceil() as i64,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: i64 = 1_000_000;

    /// Returns the collectives of two workers with one clock. Each leaves up to `linger` late.
    fn two_workers(seed: u64, linger: i64) -> [Meetings; 2] {
        let (mut random, mut now) = (fastrand::Rng::with_seed(seed), 0);
        let mut both = [Meetings::default(), Meetings::default()];
        for ordinal in 0..60 {
            let starts = [(); 2].map(|()| now + linger + random.i64(40 * MS..44 * MS));
            now = starts[0].max(starts[1]) + MS / 10;
            for (own, start) in both.iter_mut().zip(starts) {
                own.kept.push(Meeting {
                    ordinal,
                    operation: 0,
                    start,
                    end: now + random.i64(0..=linger),
                });
            }
        }
        both
    }

    fn offset([ours, theirs]: &[Meetings; 2], ahead: i64) -> Option<Offset> {
        between(
            Clocked {
                meetings: ours,
                origin: 0,
            },
            Clocked {
                meetings: theirs,
                origin: ahead,
            },
        )
    }

    #[test]
    fn the_true_offset_lies_within_the_error_even_if_a_capture_began_later() {
        for seed in 0..50 {
            let (mut both, missed) = (two_workers(seed, 10_000), seed as u32 % 7);
            both[1].kept.drain(..missed as usize);
            both[0].kept.truncate(60 - missed as usize);
            for meeting in &mut both[1].kept {
                meeting.ordinal -= missed;
            }
            let ahead = (seed as i64 - 20) * 7 * MS;
            let Offset { correction, error } = offset(&both, ahead).unwrap();
            assert!(
                (correction + ahead).abs() <= error && error < MS,
                "{seed}: {correction} {error}"
            );
        }
    }

    #[test]
    fn workers_that_leave_late_on_a_busy_node_get_no_correction() {
        for seed in 0..50 {
            let both = two_workers(seed, 30 * MS).map(|own| Meetings {
                members: Some(0),
                is_from_the_start: true,
                ..own
            });
            assert_eq!(offset(&both, 0).unwrap().correction, 0, "{seed}");
        }
    }

    #[test]
    fn a_later_stage_of_a_pipeline_is_not_taken_for_a_wrong_clock() {
        let [first, _] = two_workers(1, 0);
        assert_eq!(offset(&[first.clone(), first], 35 * MS), None);
    }

    #[test]
    fn collectives_with_no_partner_widen_the_error() {
        let mut both = two_workers(1, 0);
        let before = offset(&both, 0).unwrap().error;
        let last = both[1].kept[59];
        both[1].kept.push(Meeting {
            ordinal: 6000,
            end: last.end + 60_000 * MS,
            ..last
        });
        assert_eq!(offset(&both, 0).unwrap().error, before + 6 * MS);
    }

    #[test]
    fn drift_shows_in_the_error() {
        let mut both = two_workers(1, 0);
        for meeting in both.iter_mut().flat_map(|own| &mut own.kept) {
            (meeting.start, meeting.end) = (meeting.start * 100, meeting.end * 100 - 9_900_000);
        }
        // This clock gains 50 parts in a million, which is 13 ms in all.
        for meeting in &mut both[1].kept {
            (meeting.start, meeting.end) = (
                meeting.start + meeting.start / 20_000,
                meeting.end + meeting.end / 20_000,
            );
        }
        let Offset { correction, error } = offset(&both, 0).unwrap();
        let at_the_end = both[0].kept[59].end - both[1].kept[59].end;
        assert!(
            (at_the_end - correction).abs() <= error && error < 15 * MS,
            "{correction} {error}"
        );
    }

    #[test]
    fn collectives_that_are_not_the_same_or_fit_in_several_ways_tell_nothing() {
        let [[ours, _], [_, theirs]] = [1, 2].map(|seed| two_workers(seed, 0));
        let mut unrelated = [ours, theirs];
        assert_eq!(offset(&unrelated, 0), None);
        unrelated = unrelated.map(|own| Meetings {
            is_from_the_start: true,
            ..own
        });
        assert_eq!(offset(&unrelated, 0), None);
        let beat = |ordinal| Meeting {
            ordinal,
            operation: 0,
            start: i64::from(ordinal) * MS,
            end: i64::from(ordinal) * MS + 9,
        };
        let regular = Meetings {
            kept: (0..60).map(beat).collect(),
            ..Meetings::default()
        };
        assert_eq!(offset(&[regular.clone(), regular], 3 * MS), None);
    }
}
