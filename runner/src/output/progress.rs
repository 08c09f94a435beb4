//! Tells the user that reports are still being written, with at most one line for a node every 30
//! seconds.

use slurm_nsys_job::manifest::Manifest;
use slurm_nsys_node::lock::{NodeLock, try_lock};
use slurm_nsys_protocol::text::say;
use std::time::{Duration, SystemTime};

/// A line is due when the Unix time is a multiple of this many seconds. All ranks agree on that
/// without talking.
const PERIOD: u64 = 30;
/// A rank that has been writing for less than this says nothing.
const QUIET_TIME: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Progress {
    /// This keeps the node's other ranks from printing in the same period.
    lock: Option<NodeLock>,
}

impl Progress {
    pub fn print_if_due(
        &mut self,
        manifest: &Manifest,
        writing_for: Duration,
        percent_done: impl FnOnce() -> Option<u8>,
    ) {
        let clock = SystemTime::UNIX_EPOCH
            .elapsed()
            .map_or(0, |time| time.as_secs());
        if writing_for < QUIET_TIME || clock % PERIOD > 1 {
            return;
        }
        let Manifest {
            node,
            job,
            step,
            rank,
            ..
        } = manifest;
        let period = format!("progress/{}", clock / PERIOD);
        if let Some(lock) = try_lock(node, &format!("{job}.{step}"), &period) {
            let done = percent_done().map_or(String::new(), |percent| format!(", at {percent}%"));
            let seconds = writing_for.as_secs();
            say(&format!(
                "still writing reports on {node}: rank {rank} for {seconds} s{done}."
            ));
            self.lock = Some(lock);
        }
    }
}
