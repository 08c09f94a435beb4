//! Spaces out the retries of an undo that keeps failing.
//!
//! The lane's lock file holds the number of failures in a row, and the time of the next try in
//! seconds since boot. If that cannot be written, the undo is only tried again sooner.

use super::locks::lock_path;
use crate::ledger::Lane;
use slurm_nsys_protocol::lease::now;
use std::fs;

/// The seconds that must pass after each failure in a row. The last value repeats.
const DELAYS: [u64; 5] = [0, 60, 120, 300, 600];

fn read(lane: Lane) -> Option<(usize, u64)> {
    let text = fs::read_to_string(lock_path(lane)).ok()?;
    let (failures, next_try) = text.split_once(' ')?;
    Some((failures.parse().ok()?, next_try.parse().ok()?))
}

/// Returns when the next try is due, or `None` if the last undo did not fail.
pub fn next_try(lane: Lane) -> Option<u64> {
    read(lane).map(|(_, next_try)| next_try)
}

/// Call this and [`forget_failures`] under the lane's lock.
pub fn note_failure(lane: Lane) {
    let earlier = read(lane)
        .map_or(0, |(failures, _)| failures)
        .min(DELAYS.len() - 1);
    let _ = fs::write(
        lock_path(lane),
        format!("{} {}", earlier + 1, now() + DELAYS[earlier]),
    );
}

pub fn forget_failures(lane: Lane) {
    if read(lane).is_some() {
        let _ = fs::write(lock_path(lane), "");
    }
}
