//! The `stuck` finding: the capture has ended while workers waited for one that never arrived.

use super::mirror::Hint;
use super::model::{Finding, FindingKind};
use super::run::{Run, Subject, list, plain, quoted, who};
use crate::digest::model::Unfinished;
use crate::kernel_names::function_of;
use crate::statistics::median;
use crate::units::time;
use std::collections::BTreeMap;

/// A wait is a hang if it has lasted this long, and this many times a usual round or the
/// longest call that has finished.
const MIN_WAIT_NS: f64 = 0.5e9;
const MIN_ROUNDS: f64 = 3.0;

fn has_calls(subject: &Subject) -> bool {
    subject.communicates() || subject.data.ending.call.is_some()
}

/// Returns what the worker waits in at the end. If no calls were traced, a range's name must tell.
fn wait_of<'a>(subject: &Subject<'a>, by_calls: bool) -> Option<&'a Unfinished> {
    let ending = &subject.data.ending;
    let is_a_wait = |range: &&Unfinished| Hint::of(&range.name) != Hint::None;
    if by_calls {
        ending.call.as_ref()
    } else {
        ending.range.as_ref().filter(is_a_wait)
    }
}

fn is_a_hang(subject: &Subject, wait: &Unfinished) -> bool {
    let rounds = subject
        .data
        .timeline
        .rounds
        .iter()
        .filter(|round| round.length > 0);
    let lengths = Vec::from_iter(
        rounds.map(|round| round.length as f64 / f64::from(round.profile.count.max(1))),
    );
    let longest = subject.data.ending.longest_call_ns.map(|ns| ns as f64);
    // A kernel that ends with the capture has a round of its own, which is no measure for it.
    let usual = median(
        lengths
            .into_iter()
            .filter(|length| *length < wait.for_ns as f64 || !subject.data.timeline.has_nccl),
    );
    let measure = usual
        .filter(|_| subject.data.timeline.rounds.len() > 1)
        .into_iter()
        .chain(longest)
        .reduce(f64::min);
    wait.for_ns as f64 >= MIN_WAIT_NS.max(MIN_ROUNDS * measure.unwrap_or(0.0))
}

fn call_name(wait: &Unfinished, by_calls: bool) -> String {
    match by_calls {
        true if wait.name.starts_with("NCCL:") || wait.name.starts_with("nccl:") => {
            plain(&wait.name)
        }
        true => plain(function_of(&wait.name)),
        false => quoted(&wait.name),
    }
}

/// Says where an absent worker is, and returns its innermost open range.
fn whereabouts<'a>(subject: &Subject<'a>, by_calls: bool) -> (String, Option<&'a str>) {
    let ending = &subject.data.ending;
    let range = ending.range.as_ref().map(|range| &*range.name);
    let text = match (wait_of(subject, by_calls), &ending.range, ending.silent_ns) {
        (Some(call), ..) => format!(
            "has been in {} for {}",
            call_name(call, by_calls),
            time(call.for_ns as f64)
        ),
        (_, Some(range), _) => format!(
            "has been in {} for {}",
            quoted(&range.name),
            time(range.for_ns as f64)
        ),
        (.., Some(silent)) if silent as f64 >= MIN_WAIT_NS => format!(
            "has no range open, and has not communicated for {}",
            time(silent as f64)
        ),
        _ if !has_calls(subject) => "has no range open, and has never communicated".into(),
        _ => format!(
            "may have exited, as its own capture ends after {}",
            time(ending.capture_ns as f64)
        ),
    };
    (text, range)
}

pub fn finding(run: &Run) -> Option<Finding> {
    let by_calls = run.workers.iter().any(has_calls);
    let workers = Vec::from_iter(
        run.workers
            .iter()
            .filter(|subject| has_calls(subject) == by_calls),
    );
    let mut hung = BTreeMap::<String, Vec<(&Subject, f64)>>::new();
    for subject in &workers {
        if let Some(wait) = wait_of(subject, by_calls).filter(|wait| is_a_hang(subject, wait)) {
            hung.entry(call_name(wait, by_calls))
                .or_default()
                .push((subject, wait.for_ns as f64));
        }
    }
    let count: usize = hung.values().map(Vec::len).sum();
    let lost = median(hung.values().flatten().map(|(_, ns)| *ns))
        .filter(|_| 2 * count >= workers.len())?;
    let longest = hung
        .values()
        .flatten()
        .map(|(subject, _)| subject.data.ending.capture_ns)
        .max()?;
    // A worker that was communicating as usual to the end had a window that closed earlier.
    let is_quiet = |subject: &&Subject| {
        let ending = &subject.data.ending;
        ending
            .silent_ns
            .or(ending.range.as_ref().map(|range| range.for_ns))
            .is_none_or(|silent| silent as f64 >= lost / 2.0)
    };
    let has_left = |subject: &&Subject| {
        (longest - subject.data.ending.capture_ns) as f64 >= lost / 2.0
            && subject.data.ending.range.is_none()
    };
    let outside = || {
        workers
            .iter()
            .copied()
            .filter(|subject| wait_of(subject, by_calls).is_none())
    };
    let mut absent = Vec::from_iter(outside().filter(is_quiet));
    if absent.is_empty() {
        absent.extend(outside().filter(has_left));
    }
    if absent.is_empty() {
        // A worker that hangs before its first call has no communication in its trace.
        absent.extend(
            run.workers
                .iter()
                .filter(|subject| has_calls(subject) != by_calls),
        );
    }
    if absent.is_empty() && count == workers.len() {
        let most = hung
            .iter()
            .find(|(_, own)| 2 * own.len() > count)
            .map(|(name, _)| name.clone());
        if let Some(most) = most {
            absent.extend(
                hung.iter()
                    .filter(|(name, _)| **name != most)
                    .flat_map(|(_, own)| own)
                    .map(|(subject, _)| *subject),
            );
            hung.retain(|name, _| *name == most);
        }
    }
    let (calls, waiting) = (
        list(&Vec::from_iter(hung.keys().take(3).cloned())),
        hung.values().map(Vec::len).sum::<usize>(),
    );
    let Some(first) = absent.first() else {
        let guess = match run.lacks_ranks || workers.len() == 1 {
            true => {
                "The rank that never arrived may be one with no report here. Profile all ranks."
            }
            false => {
                "That may be a deadlock or a fault of the network. Check that all make the same \
                 calls in the same order."
            }
        };
        let text = format!(
            "The capture ends with every worker in {calls}, after {}. {guess}",
            time(lost)
        );
        return (count == workers.len() && by_calls)
            .then(|| Finding::new(FindingKind::Stuck, text, Some(lost)));
    };
    let (place, range) = whereabouts(first, by_calls);
    let text = format!(
        "{} {} at {calls}, where {} for {} when the capture ends. {} {place}. See the job's \
         output, or take its stack with gdb or py-spy while it hangs.",
        who(&absent),
        if by_calls {
            "never arrived"
        } else {
            "seems not to have arrived"
        },
        if waiting == 1 {
            "the other worker has been".into()
        } else {
            format!("{waiting} workers have been")
        },
        time(lost),
        if absent.len() == 1 { "It" } else { "The first" },
    );
    Some(Finding {
        range: range.map(Into::into),
        ..Finding::new(FindingKind::Stuck, text, Some(lost)).blaming(&absent)
    })
}
