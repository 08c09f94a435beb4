//! Says who undoes which changes, and how long each of them waits.
//!
//! A task undoes its own changes, once. If that fails, the retries belong to the timer and to
//! `restore`, so that no other job pays for a command that hangs.

use crate::error::Result;
use crate::ledger::{self, Lane};
use crate::node::{self, AtWork, LOCK_TIMEOUT, retry};
use crate::step::{self, Step};
use crate::{audit, cgroup, sys};
use slurm_nsys_protocol::lease::{self, Entry, Fact};
use slurm_nsys_protocol::resources::Resources;
use std::fs::File;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq)]
enum Undoer {
    /// A task of this job, for the lanes that it held.
    Holder(u32),
    /// A later step, for what a killed helper has left.
    Passer,
    Timer,
    Operator,
}

impl Undoer {
    fn lock_timeout(self) -> Duration {
        match self {
            Undoer::Passer => Duration::ZERO,
            Undoer::Holder(_) | Undoer::Timer => LOCK_TIMEOUT,
            Undoer::Operator => Duration::MAX,
        }
    }

    fn may_try(self, lane: Lane) -> bool {
        retry::next_try(lane).is_none_or(|next_try| match self {
            Undoer::Holder(_) | Undoer::Passer => false,
            Undoer::Timer => next_try <= lease::now(),
            Undoer::Operator => true,
        })
    }
}

/// Ends a task's leases, and undoes those of its changes that no other holder needs.
pub fn own(holder: &Entry, resources: Resources) -> Result {
    let work = node::start_work(LOCK_TIMEOUT)
        .inspect_err(|error| audit::log("undo-failed", &holder.who, "all", error))?;
    work.end_holder(holder, "ended");
    undo(
        &work,
        Lane::all_for(resources),
        Undoer::Holder(holder.who.job),
    )
}

/// Undoes what killed helpers have left behind. One task of each step does so, in a process of its
/// own for which nothing waits.
pub fn left_by_others(step: &Step) {
    let is_first = File::create_new(step.file("once-swept")).is_ok();
    if is_first && is_anything_left() && sys::fork() == Ok(None) {
        let _ = std::panic::catch_unwind(|| {
            audit::forget_parents_lines();
            if sys::close_descriptors_but(&[]).is_ok()
                && cgroup::leave(&step.record.cgroup.hierarchy).is_ok()
            {
                let _ = all_that_ended(Undoer::Passer);
            }
            audit::flush_before_exit();
        });
        sys::exit_now(0);
    }
}

fn is_anything_left() -> bool {
    let entries = node::entries().unwrap_or_default();
    let is_abandoned =
        |entry: &Entry| matches!(entry.fact, Fact::Holder { .. }) && !entry.has_helper();
    let is_due = |lane| {
        Undoer::Passer.may_try(lane)
            && ledger::first_due(&entries, lane, Entry::has_helper).is_some()
    };
    entries.iter().any(is_abandoned) || Lane::ALL.into_iter().any(is_due)
}

/// Runs `helper reap`.
pub fn reap() -> Result {
    step::remove_stale();
    all_that_ended(Undoer::Timer)
}

/// Runs `helper restore`, which takes the leases of living holders too.
pub fn restore() -> Result {
    step::remove_stale();
    let work = node::start_work(Duration::MAX)?;
    for entry in node::entries()? {
        work.end_holder(&entry, "restore");
    }
    undo(&work, Lane::ALL.into_iter(), Undoer::Operator)
}

fn all_that_ended(undoer: Undoer) -> Result {
    let work = node::start_work(LOCK_TIMEOUT)?;
    for entry in node::entries()?
        .iter()
        .filter(|entry| !entry.is_live_holder())
    {
        work.end_holder(entry, "ended");
    }
    undo(&work, Lane::ALL.into_iter(), undoer)
}

/// Goes through the lanes one at a time. A failure in one does not stop the others.
fn undo(work: &AtWork, lanes: impl DoubleEndedIterator<Item = Lane>, undoer: Undoer) -> Result {
    let failures: Vec<String> = lanes
        .rev()
        .filter_map(|lane| undo_lane(work, lane, undoer).err())
        .collect();
    if failures.is_empty() {
        Ok(())
    } else {
        Err(format!("kept for another try: {}", failures.join("; ")))
    }
}

fn undo_lane(work: &AtWork, lane: Lane, undoer: Undoer) -> Result {
    let entries = node::entries()?;
    let due = ledger::first_due(&entries, lane, Entry::is_live_holder);
    // An operator also waits for a helper that is about to make a change.
    let may_be_in_use = undoer == Undoer::Operator && node::lock_path(lane).exists();
    if !(due.is_some() || may_be_in_use) || !undoer.may_try(lane) {
        return Ok(());
    }
    let mut node = work
        .lock(lane, undoer.lock_timeout())
        .inspect_err(|error| {
            if let Some(entry) = due.filter(|_| undoer != Undoer::Passer) {
                audit::log("undo-failed", &entry.who, lane.name(), error);
            }
        })?;
    // Whoever had the lock may have tried just now.
    if !undoer.may_try(lane) {
        return Ok(());
    }
    let job = if let Undoer::Holder(job) = undoer {
        Some(job)
    } else {
        None
    };
    // A retry counts as failed from its start, in case systemd kills it. An operator's retry does not
    // put off the timer's.
    let is_retry = retry::next_try(lane).is_some();
    if is_retry && undoer == Undoer::Timer {
        retry::note_failure(lane);
    }
    let undone = ledger::undo_unneeded(&mut node, lane, job);
    match undone {
        Ok(()) => retry::forget_failures(lane),
        Err(_) if lane.can_hang() && !is_retry => retry::note_failure(lane),
        Err(_) => {}
    }
    undone
}
