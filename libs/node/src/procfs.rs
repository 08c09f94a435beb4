//! Reads processes from `/proc`.

use nix::unistd::{Pid, getpid};
use std::fs;
use std::path::Path;

/// Lists the numbered entries of a directory of /proc.
pub fn pids_in(directory: &str) -> Vec<Pid> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw))
        .collect()
}

/// Lists this process's descendants. For a subreaper such as the runner, these include daemons. On
/// a kernel that does not list children, it returns every process.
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

pub fn resident_pages(process: Pid) -> u64 {
    memory_figure(process, 1)
}

/// Counts the resident pages that the process does not share with a file.
pub fn own_pages(process: Pid) -> u64 {
    resident_pages(process).saturating_sub(memory_figure(process, 2))
}

fn memory_figure(process: Pid, position: usize) -> u64 {
    let memory = fs::read_to_string(format!("/proc/{process}/statm")).unwrap_or_default();
    memory
        .split(' ')
        .nth(position)
        .and_then(|pages| pages.parse().ok())
        .unwrap_or(0)
}

/// Returns whether any thread of the process runs, or waits for a disk.
pub fn is_busy(process: Pid) -> bool {
    pids_in(&format!("/proc/{process}/task"))
        .iter()
        .any(|thread| {
            let stat = fs::read_to_string(format!("/proc/{process}/task/{thread}/stat"))
                .unwrap_or_default();
            stat.rsplit_once(") ")
                .is_some_and(|(_, rest)| rest.starts_with(['R', 'D']))
        })
}
