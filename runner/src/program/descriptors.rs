//! Lists this process's descriptors, and waits on them.

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::fs;
use std::os::fd::{BorrowedFd, RawFd};
use std::time::Duration;

/// Returns the descriptors that are open now.
pub fn open_descriptors() -> Vec<RawFd> {
    let entries = fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    let mut numbers: Vec<RawFd> = entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    // One of them was the listing itself.
    numbers.retain(|fd| fs::read_link(format!("/proc/self/fd/{fd}")).is_ok());
    numbers
}

/// Waits until one of the descriptors can be read or has closed, and tells which.
pub fn readable(fds: &[BorrowedFd], limit: Option<Duration>) -> Vec<bool> {
    let mut polled: Vec<PollFd> = fds
        .iter()
        .map(|fd| PollFd::new(*fd, PollFlags::POLLIN))
        .collect();
    let limit = limit
        .and_then(|limit| limit.try_into().ok())
        .unwrap_or(PollTimeout::NONE);
    let _ = poll(&mut polled, limit);
    polled.iter().map(|fd| fd.any().unwrap_or(true)).collect()
}
