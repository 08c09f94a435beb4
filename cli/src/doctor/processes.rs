//! Reads what `/proc` says about other processes.

use slurm_nsys_node::procfs;
use slurm_nsys_node::slurm_conf::files;
use std::fs;
use std::os::unix::fs::MetadataExt;

/// Reads `/proc/PID/FILE`. The result is empty if the process is gone, or if the caller may not
/// look at it.
pub fn process_file(pid: impl std::fmt::Display, file: &str) -> String {
    files::read(format!("/proc/{pid}/{file}").as_ref()).unwrap_or_default()
}

/// Returns the first value of a field of `/proc/PID/status`.
pub fn status_field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    procfs::field(status, &format!("{name}:"))?
        .split_whitespace()
        .next()
}

/// Returns the name of a process if root started it.
///
/// Any user can give a process any name, and must not be able to sway a health check that way. A
/// setuid program does not count either, since a user can run it with root's ids under the name of
/// a link. Only root can see which file another user's process runs.
pub fn name_if_root_started(pid: impl std::fmt::Display, status: &str) -> Option<&str> {
    let is_setuid = || {
        fs::metadata(format!("/proc/{pid}/exe")).is_ok_and(|file| file.mode() & libc::S_ISUID != 0)
    };
    status_field(status, "Name")
        .filter(|_| status_field(status, "Uid") == Some("0") && !is_setuid())
}
