//! All of the helper's `unsafe`. The helper itself never starts a thread.
#![allow(unsafe_code)]

use nix::errno::Errno;
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::{ForkResult, Pid};
use std::io;

pub fn clear_environment() {
    // SAFETY: this is the first call of `main`, so nothing holds a pointer into the environment.
    unsafe { libc::clearenv() };
}

pub fn restore_default_action(which: Signal) {
    // SAFETY: the default action runs none of our code.
    let _ = unsafe { signal(which, SigHandler::SigDfl) };
}

/// Only at the start, or in a child that never returns to the code that owns the descriptors.
pub fn close_descriptors_from(first: i32) -> io::Result<()> {
    // SAFETY: by that rule, no value uses a closed descriptor again.
    if unsafe { libc::syscall(libc::SYS_close_range, first, u32::MAX, 0) } == 0 {
        return Ok(());
    }
    // Before Linux 5.9.
    let names: Vec<_> =
        std::fs::read_dir("/proc/self/fd")?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
    for fd in names.iter().filter_map(|name| name.to_str()?.parse().ok()).filter(|fd| *fd >= first) {
        // SAFETY: as above.
        unsafe { libc::close(fd) };
    }
    Ok(())
}

/// `None` in the child.
pub fn fork() -> Result<Option<Pid>, Errno> {
    // SAFETY: with one thread, the child inherits no lock that is held.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// Ends this process at once: no destructor runs, so no lock of the parent's is let go.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Undoes a lowered priority, as far as we may.
pub fn restore_priority() {
    // SAFETY: the parameter is valid for the call, and the other calls touch no memory.
    unsafe {
        libc::sched_setscheduler(0, libc::SCHED_OTHER, &libc::sched_param { sched_priority: 0 });
        libc::setpriority(libc::PRIO_PROCESS, 0, 0);
        libc::syscall(libc::SYS_ioprio_set, 1, 0, 0);
    }
}

pub fn empty_bounding_set() -> Result<(), Errno> {
    for capability in 0..64 as libc::c_ulong {
        // SAFETY: this request takes one integer.
        match Errno::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0) }) {
            Err(Errno::EINVAL) if capability > 0 => break,
            dropped => dropped?,
        };
    }
    Ok(())
}
