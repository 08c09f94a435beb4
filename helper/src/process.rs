//! Sheds the state that a process inherits from its caller.

use crate::{Result, because, sys};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout};
use std::fs::{self, File};

const MIB: u64 = 1 << 20;

/// Each limit, what we set it to, and the least that we can work with.
const LIMITS: [(Resource, u64, u64); 8] = [
    (Resource::RLIMIT_CORE, 0, 0),
    (Resource::RLIMIT_CPU, RLIM_INFINITY, 3600),
    (Resource::RLIMIT_FSIZE, RLIM_INFINITY, MIB),
    (Resource::RLIMIT_AS, RLIM_INFINITY, 4096 * MIB),
    (Resource::RLIMIT_DATA, RLIM_INFINITY, 1024 * MIB),
    (Resource::RLIMIT_STACK, 8 * MIB, MIB),
    // Descriptors that wait unread in sockets count against it, for all brokers together.
    (Resource::RLIMIT_NOFILE, 1 << 20, 512),
    (Resource::RLIMIT_NPROC, RLIM_INFINITY, 64),
];

/// Every signal stays blocked for good, so an inherited timer or a terminal cannot interrupt a
/// change. Actions are reset, since an ignored SIGCHLD would hide our children's failures.
pub fn take_over_signals() {
    let _ = SigSet::all().thread_set_mask();
    Signal::iterator().for_each(sys::restore_default_action);
}

pub fn reset() -> Result {
    umask(Mode::from_bits_truncate(0o077));
    std::env::set_current_dir("/").map_err(because("cannot enter /"))?;
    for (limit, wanted, least) in LIMITS {
        let (_, hard) = getrlimit(limit).map_err(because("cannot read a limit"))?;
        // Raising a hard limit takes CAP_SYS_RESOURCE, which root in a container may lack.
        let set = setrlimit(limit, wanted, wanted).or_else(|_| setrlimit(limit, hard, hard));
        if set.is_err() || getrlimit(limit).map_or(true, |(soft, _)| soft < least) {
            return Err(format!(
                "the hard limit {limit:?} is too low for the helper"
            ));
        }
    }
    // The caller must not be able to starve the holder of the lock, or have it killed first.
    sys::restore_priority();
    // A large slack would stretch every time limit of ours and of our children.
    nix::sys::prctl::set_timerslack(50_000).map_err(because("cannot reset the timer slack"))?;
    let mut cpus = CpuSet::new();
    (0..CpuSet::count()).for_each(|cpu| cpus.set(cpu).unwrap_or(()));
    let _ = sched_setaffinity(Pid::from_raw(0), &cpus);
    let _ = fs::write("/proc/self/oom_score_adj", "0");
    Ok(())
}

/// Goes on in a new process with no terminal and none of the caller's stdio. The first one exits.
pub fn detach() -> Result {
    let null = File::options()
        .read(true)
        .write(true)
        .open("/dev/null")
        .map_err(because("cannot open /dev/null"))?;
    if sys::fork().map_err(because("cannot fork"))?.is_some() {
        sys::exit_now(0);
    }
    nix::unistd::setsid().map_err(because("cannot start a session"))?;
    dup2_stdin(&null)
        .and(dup2_stdout(&null))
        .and(dup2_stderr(&null))
        .map_err(because("cannot replace stdio"))
}
