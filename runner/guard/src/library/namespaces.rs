//! Notices when nsys's threads have kept a program from entering a namespace.

use super::{descriptors, scratch, sys};
use crate::clash::Clash;
use core::ffi::{c_int, c_long};

/// The kernel refuses a user or mount namespace to a process with threads, and says only EINVAL.
fn watched(result: c_long) -> c_int {
    // SAFETY: each thread has this location.
    let is_invalid = result == -1 && unsafe { *libc::__errno_location() } == libc::EINVAL;
    if is_invalid && descriptors::has_threads_of_nsys() {
        sys::keeping_errno(|| scratch::note_about_program(Clash::Threads));
    }
    result as c_int
}

#[unsafe(no_mangle)]
extern "C" fn unshare(flags: c_int) -> c_int {
    // SAFETY: this is how libc defines it.
    watched(unsafe { libc::syscall(libc::SYS_unshare, flags) })
}

#[unsafe(no_mangle)]
extern "C" fn setns(fd: c_int, kind: c_int) -> c_int {
    // SAFETY: this is how libc defines it.
    watched(unsafe { libc::syscall(libc::SYS_setns, fd, kind) })
}
