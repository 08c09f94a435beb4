//! Reads processes from `/proc`.

use nix::unistd::{Pid, getpid};
use std::fs;
use std::path::Path;

/// The numbered entries of a folder of /proc.
pub fn pids_in(folder: &str) -> Vec<Pid> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw))
        .collect()
}

/// The runner is a subreaper, so these include daemons. On a kernel that lists no children,
/// every process.
pub fn descendants() -> Vec<Pid> {
    if !Path::new("/proc/thread-self/children").exists() {
        return pids_in("/proc");
    }
    let mut found = vec![getpid()];
    let mut next = 0;
    while let Some(pid) = found.get(next).copied() {
        for thread in pids_in(&format!("/proc/{pid}/task")) {
            let children = fs::read_to_string(format!("/proc/{pid}/task/{thread}/children"))
                .unwrap_or_default();
            found.extend(
                children
                    .split_whitespace()
                    .filter_map(|child| child.parse().ok().map(Pid::from_raw)),
            );
        }
        next += 1;
    }
    found.split_off(1)
}

/// Returns the value of a `Name: value` line, as in `/proc/self/status`. `name` includes the colon.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines()
        .find_map(|line| line.strip_prefix(name))
        .map(str::trim)
}
