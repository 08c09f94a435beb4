//! Finds the user's `ulimit` that may have ended an export. Login nodes often set them.

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::sys::signal::Signal;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

/// Returns the soft limit, if there is one.
fn limit(resource: Resource) -> Option<u64> {
    getrlimit(resource)
        .ok()
        .map(|(soft, _)| soft)
        .filter(|soft| *soft != RLIM_INFINITY)
}

/// Returns the end of a sentence on the limit that was, or may have been, reached by a program that
/// has worked in `directory` and printed `error`.
pub fn blame(status: ExitStatus, error: &str, directory: &Path) -> Option<String> {
    let died_of = |signal: Signal| status.signal() == Some(signal as i32);
    let sizes = std::fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .flat_map(|entry| entry.metadata());
    let largest = sizes.map(|file| file.len()).max().unwrap_or(0);
    // For each limit: its flag, the flag's unit, whether it was surely reached, and whether it can
    // make a program fail without a sign.
    let limits = [
        (
            Resource::RLIMIT_FSIZE,
            'f',
            1024,
            died_of(Signal::SIGXFSZ)
                || limit(Resource::RLIMIT_FSIZE).is_some_and(|most| largest >= most),
            false,
        ),
        (
            Resource::RLIMIT_CPU,
            't',
            1,
            died_of(Signal::SIGXCPU),
            died_of(Signal::SIGKILL),
        ),
        (
            Resource::RLIMIT_NOFILE,
            'n',
            1,
            error.contains("Too many open files"),
            false,
        ),
        (Resource::RLIMIT_AS, 'v', 1024, false, true),
        (Resource::RLIMIT_DATA, 'd', 1024, false, true),
        (
            Resource::RLIMIT_NPROC,
            'u',
            1,
            false,
            error.contains("Resource temporarily unavailable"),
        ),
    ];
    let suspects = limits
        .into_iter()
        .filter(|(.., is_sure, is_possible)| *is_sure || *is_possible);
    let set = suspects.filter_map(|(resource, flag, unit, is_sure, _)| {
        Some((is_sure, flag, limit(resource)? / unit))
    });
    let (is_sure, flag, value) = set.min_by_key(|(is_sure, ..)| !is_sure)?;
    let verdict = if is_sure {
        "as it reached"
    } else {
        "perhaps because of"
    };
    Some(format!(
        "{verdict} your 'ulimit -{flag} {value}'. Raise that, or run this command in a job."
    ))
}
