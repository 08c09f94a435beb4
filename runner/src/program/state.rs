//! What a process passes on through exec, besides descriptors and environment. The runner
//! and nsys both change some of it, so it is saved first and put back for the program.

use crate::sys::{self, SignalBits};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

const LIMITS: [Resource; 16] = {
    use Resource::*;
    [
        RLIMIT_AS,
        RLIMIT_CORE,
        RLIMIT_CPU,
        RLIMIT_DATA,
        RLIMIT_FSIZE,
        RLIMIT_LOCKS,
        RLIMIT_MEMLOCK,
        RLIMIT_MSGQUEUE,
        RLIMIT_NICE,
        RLIMIT_NOFILE,
        RLIMIT_NPROC,
        RLIMIT_RSS,
        RLIMIT_RTPRIO,
        RLIMIT_RTTIME,
        RLIMIT_SIGPENDING,
        RLIMIT_STACK,
    ]
};

/// nsys closes or polls descriptors up to this limit, so it is not raised without bound.
const ENOUGH_DESCRIPTORS: u64 = 8192;
const USUAL_STACK: u64 = 8 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessState {
    blocked: SignalBits,
    ignored: SignalBits,
    umask: u32,
    /// The soft and hard values, in the order of `LIMITS`.
    limits: Vec<Option<(u64, u64)>>,
    cpus: Vec<usize>,
    scheduling: i32,
}

impl ProcessState {
    /// Saves the state. It then blocks every signal, and sets a umask that makes new files private.
    pub fn capture_and_block_signals() -> ProcessState {
        let blocked = sys::swap_signal_mask(SignalBits::MAX);
        let ignored = sys::ignored_signals();
        // An ignored SIGCHLD would discard our children's statuses.
        sys::set_ignored_signals(0);
        let cpus = sched_getaffinity(Pid::from_raw(0)).map(|set| {
            (0..CpuSet::count())
                .filter(|cpu| set.is_set(*cpu) == Ok(true))
                .collect()
        });
        ProcessState {
            blocked,
            ignored,
            umask: umask(Mode::from_bits_truncate(0o077)).bits(),
            limits: LIMITS.iter().map(|limit| getrlimit(*limit).ok()).collect(),
            cpus: cpus.unwrap_or_default(),
            scheduling: sys::scheduling_policy(),
        }
    }

    /// Returns the soft limit that the program gets.
    pub fn soft_limit(&self, resource: libc::__rlimit_resource_t) -> u64 {
        let mut limits = LIMITS.iter().zip(&self.limits);
        let values =
            limits.find_map(|(limit, values)| values.filter(|_| *limit as u32 == resource));
        values.map_or(u64::MAX, |(soft, _)| soft)
    }

    /// Signals are unblocked last, so that a signal that is pending then acts as it would on the
    /// program.
    pub fn restore(&self) {
        umask(Mode::from_bits_truncate(self.umask));
        for (limit, values) in LIMITS.iter().zip(&self.limits) {
            if let Some((soft, hard)) = *values {
                let _ = setrlimit(*limit, soft, hard);
            }
        }
        let mut set = CpuSet::new();
        if !self.cpus.is_empty() && self.cpus.iter().all(|cpu| set.set(*cpu).is_ok()) {
            let _ = sched_setaffinity(Pid::from_raw(0), &set);
        }
        sys::set_scheduling_policy(self.scheduling);
        sys::set_ignored_signals(self.ignored);
        sys::swap_signal_mask(self.blocked);
    }
}

/// Soft limits that were meant for the program should not starve the runner and nsys.
pub fn raise_limits_for_nsys() {
    use Resource::*;
    let unlimited = [
        RLIMIT_AS,
        RLIMIT_CPU,
        RLIMIT_DATA,
        RLIMIT_FSIZE,
        RLIMIT_MEMLOCK,
        RLIMIT_NPROC,
    ];
    let floors = unlimited.map(|limit| (limit, u64::MAX));
    for (limit, floor) in floors.into_iter().chain([
        (RLIMIT_NOFILE, ENOUGH_DESCRIPTORS),
        (RLIMIT_STACK, USUAL_STACK),
    ]) {
        if let Ok((soft, hard)) = getrlimit(limit) {
            let _ = setrlimit(limit, soft.max(floor).min(hard), hard);
        }
    }
    // A core of ours or of nsys would overwrite the program's.
    if let Ok((_, hard)) = getrlimit(RLIMIT_CORE) {
        let _ = setrlimit(RLIMIT_CORE, 0, hard);
    }
}
