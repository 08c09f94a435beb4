//! Resets the process state that the helper inherits from its caller.

use crate::error::{Result, because};
use crate::{privilege, sys};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout};
use std::fs::{self, File};

const MIB: u64 = 1 << 20;

/// Each row holds a resource limit, the value that we set, and the least that we can work with.
const LIMITS: [(Resource, u64, u64); 8] = [
    (Resource::RLIMIT_CORE, 0, 0),
    (Resource::RLIMIT_CPU, RLIM_INFINITY, 3600),
    (Resource::RLIMIT_FSIZE, RLIM_INFINITY, MIB),
    (Resource::RLIMIT_AS, RLIM_INFINITY, 4096 * MIB),
    (Resource::RLIMIT_DATA, RLIM_INFINITY, 1024 * MIB),
    (Resource::RLIMIT_STACK, 8 * MIB, MIB),
    // Descriptors that wait unread in sockets count against this limit, for all brokers together.
    (Resource::RLIMIT_NOFILE, 1 << 20, 512),
    (Resource::RLIMIT_NPROC, RLIM_INFINITY, 64),
];

/// Blocks every signal for good, so that an inherited timer or a terminal cannot interrupt a
/// change. It also resets their actions, since an ignored SIGCHLD would hide our children's
/// failures.
pub fn take_over_signals() {
    let _ = SigSet::all().thread_set_mask();
    for signal in Signal::iterator() {
        sys::restore_default_action(signal);
    }
}

/// Resets everything that the caller could have set, and gives up the ids that would let the caller
/// signal this process.
pub fn become_root() -> Result {
    privilege::check_installation()?;
    reset()?;
    privilege::take_root_ids()
}

fn reset() -> Result {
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
    // The caller must not be able to starve a helper that holds a lock, or make it the OOM
    // killer's first choice.
    sys::restore_priority();
    // A large timer slack would stretch all of our time limits, and those of our children.
    nix::sys::prctl::set_timerslack(50_000).map_err(because("cannot reset the timer slack"))?;
    let mut cpus = CpuSet::new();
    for cpu in 0..CpuSet::count() {
        let _ = cpus.set(cpu);
    }
    let _ = sched_setaffinity(Pid::from_raw(0), &cpus);
    let _ = fs::write("/proc/self/oom_score_adj", "0");
    Ok(())
}

/// Continues in a forked process that has no terminal and none of the caller's stdio. The original
/// process exits.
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
