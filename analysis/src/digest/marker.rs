//! Finds the range that marks the iterations of a process's main loop.

use super::census::{Process, Series};
use super::fold::{fold, sounds_like_an_iteration};
use super::names::{LabelId, Names};
use super::role::Role;
use super::scope::Scope;
use foldhash::HashSet;
use std::cmp::Reverse;

const MIN_ITERATIONS: u64 = 3;
/// The durations of a range with no telling name may vary by this many doublings.
const MAX_IRREGULARITY: f64 = 1.5;

pub struct Marker {
    pub label: LabelId,
    pub thread: u32,

    pub has_telling_name: bool,
    /// The names number the iterations, and never repeat a number.
    pub is_numbered: bool,
    /// The loop starts here. That is before the first marker if other ranges lead in each turn.
    pub start: i64,
    /// These ranges and MPI calls come in each turn after the marker has started. An iteration
    /// lasts until they have ended too, since a loop may have no range around all of its body.
    pub followers: HashSet<LabelId>,
}

#[derive(Clone, Copy)]
struct Candidate<'a> {
    thread: u32,
    label: LabelId,
    series: &'a Series,
}

impl<'a> Candidate<'a> {
    fn all(process: &'a Process) -> impl Iterator<Item = Candidate<'a>> {
        process
            .series
            .iter()
            .map(|(&(thread, label), series)| Candidate {
                thread,
                label,
                series,
            })
    }

    /// Orders candidates by their time, and breaks ties in a way that does not depend on chance.
    fn size(&self) -> impl Ord + use<> {
        (
            self.series.total,
            Reverse((self.series.first_start, self.thread, self.label)),
        )
    }

    fn extent(&self) -> i64 {
        self.series.last_end - self.series.first_start
    }

    /// Tells whether `other` comes on the same thread in each turn of this one's loop. A capture
    /// may cut off one turn.
    fn has_in_each_turn(&self, other: &Candidate) -> bool {
        let (own, theirs) = (self.series, other.series);
        let margin = 2 * (self.extent() / own.count as i64).min(1 << 59);
        other.thread == self.thread
            && (theirs.count % own.count == 0
                || own.count >= MIN_ITERATIONS && theirs.count.abs_diff(own.count) == 1)
            && theirs.first_start >= own.first_start - margin
            && theirs.first_start < own.last_end
    }
}

/// Picks the repeated range with the most time, or an inner one that is called a step. Operators
/// of PyTorch repeat too, so a range with no telling name must be regular and must fill its loop.
fn guess<'a>(
    process: &'a Process,
    names: &Names,
    keeps_numbers: &[bool],
    min_count: u64,
) -> Option<Candidate<'a>> {
    let is_telling = |own: &Candidate| sounds_like_an_iteration(&names.label(own.label).text);
    let repeated = || {
        Candidate::all(process).filter(move |own| {
            own.series.count >= min_count && names.label(own.label).role == Role::Range
        })
    };
    let telling = repeated().filter(is_telling).max_by_key(Candidate::size);
    let plain = || {
        repeated()
            .filter(|own| !names.label(own.label).is_operator && !keeps_numbers[own.label as usize])
    };
    let regular = plain().filter(|own| own.series.irregularity() <= MAX_IRREGULARITY);
    let largest = regular.max_by_key(Candidate::size).filter(|largest| {
        let body = Candidate::all(process).filter(|other| {
            largest.has_in_each_turn(other) && !names.label(other.label).is_operator
        });
        body.map(|other| other.series.total as f64).sum::<f64>() >= largest.extent() as f64 / 2.0
    });
    let Some(largest) = largest else {
        return telling;
    };
    if let Some(telling) = telling.filter(|own| own.series.total >= largest.series.total / 2) {
        return Some(telling);
    }
    // Which range of a loop's body is largest differs between a late worker and those that wait.
    // They agree on which one comes first.
    let body = plain().filter(|other| {
        largest.has_in_each_turn(other) && other.series.count.abs_diff(largest.series.count) <= 1
    });
    body.min_by_key(|own| (own.series.first_start, Reverse(own.size())))
}

/// `keeps_numbers` tells the labels such as `layer`, which stand for several ranges of one turn.
pub fn find(
    process: &Process,
    names: &Names,
    keeps_numbers: &[bool],
    scope: &Scope,
) -> Option<Marker> {
    let marker = match &scope.iteration {
        Some(wanted) => {
            let wanted = fold(wanted).text;
            let is_wanted = |own: &Candidate| {
                let label = names.label(own.label);
                let without_domain = label.text.split_once(':').map(|(_, name)| name);
                label.role.is_range() && (*label.text == wanted || without_domain == Some(&wanted))
            };
            Candidate::all(process)
                .filter(is_wanted)
                .max_by_key(Candidate::size)?
        }
        None => {
            let guess = |min_count| guess(process, names, keeps_numbers, min_count);
            guess(MIN_ITERATIONS).or_else(|| scope.window.and_then(|_| guess(1)))?
        }
    };
    let (leaders, followers): (Vec<_>, Vec<_>) = Candidate::all(process)
        .filter(|other| marker.has_in_each_turn(other))
        .partition(|other| other.series.first_start < marker.series.first_start);
    let starts = leaders
        .iter()
        .filter(|_| marker.series.count > 1)
        .map(|leader| leader.series.first_start);
    Some(Marker {
        label: marker.label,
        thread: marker.thread,

        has_telling_name: sounds_like_an_iteration(&names.label(marker.label).text),
        is_numbered: !marker.series.repeats_a_number,
        start: starts.min().unwrap_or(marker.series.first_start),
        followers: followers.iter().map(|follower| follower.label).collect(),
    })
}
