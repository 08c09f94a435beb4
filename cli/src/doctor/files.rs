//! Reads files whose names come from outside, and expands patterns of names.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

const MAX_SIZE: u64 = 16 << 20;
/// How many files one configuration may include. It ends a loop of includes.
pub const MAX_INCLUDES: usize = 256;

/// Opening a FIFO would wait, and opening a device can change it.
pub fn open(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)
}

pub fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    open(path)?.take(MAX_SIZE).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// Empty if the process is gone, or not ours to look at.
pub fn of_process(pid: impl std::fmt::Display, file: &str) -> String {
    read(format!("/proc/{pid}/{file}").as_ref()).unwrap_or_default()
}

/// The first value of a field of `/proc/PID/status`.
pub fn status_field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| {
        line.strip_prefix(name)?
            .strip_prefix(':')?
            .split_whitespace()
            .next()
    })
}

/// Its name, if root started it. Any user can give a process any name, and must not sway a health
/// check with that. A setuid program can take root's ids under the name of a user's link. Only root
/// can see which file runs.
pub fn name_if_roots(pid: impl std::fmt::Display, status: &str) -> Option<&str> {
    let is_setuid = || {
        fs::metadata(format!("/proc/{pid}/exe")).is_ok_and(|file| file.mode() & libc::S_ISUID != 0)
    };
    status_field(status, "Name")
        .filter(|_| status_field(status, "Uid") == Some("0") && !is_setuid())
}

/// The paths that a pattern of the shell names, sorted. A part with no wildcard need not exist.
pub fn glob(pattern: &Path) -> Vec<PathBuf> {
    pattern.iter().fold(vec![PathBuf::new()], |folders, part| {
        let wanted = part.as_bytes();
        if !wanted.iter().any(|byte| b"*?[".contains(byte)) {
            return folders.iter().map(|folder| folder.join(part)).collect();
        }
        let fits = |name: &[u8]| {
            (wanted.starts_with(b".") || !name.starts_with(b".")) && matches(wanted, name)
        };
        let entries = folders
            .iter()
            .flat_map(|folder| fs::read_dir(folder).into_iter().flatten().flatten());
        let mut paths: Vec<_> = entries
            .filter(|entry| fits(entry.file_name().as_bytes()))
            .map(|entry| entry.path())
            .collect();
        paths.sort();
        paths
    })
}

fn matches(pattern: &[u8], name: &[u8]) -> bool {
    match (pattern, name) {
        ([b'*', rest @ ..], _) => (0..=name.len()).any(|skipped| matches(rest, &name[skipped..])),
        ([b'[', rest @ ..], [first, name @ ..]) => rest
            .iter()
            .position(|byte| *byte == b']')
            .is_some_and(|end| {
                let (is_negated, set) = match &rest[..end] {
                    [b'!' | b'^', set @ ..] => (true, set),
                    set => (false, set),
                };
                let in_a_range = set
                    .windows(3)
                    .any(|range| range[1] == b'-' && (range[0]..=range[2]).contains(first));
                (in_a_range || set.contains(first)) != is_negated && matches(&rest[end + 1..], name)
            }),
        ([wanted, rest @ ..], [first, name @ ..]) => {
            [b'?', *first].contains(wanted) && matches(rest, name)
        }
        _ => pattern.is_empty() && name.is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_name_what_a_shell_would_in_its_order() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["b.conf", "10-a.conf", ".hidden.conf", "b.conf.bak"] {
            fs::write(folder.path().join(name), "").unwrap();
        }
        let cases = [
            ("*.conf", "10-a.conf b.conf"),
            ("[0-9]?-*", "10-a.conf"),
            ("[!0-9]*k", "b.conf.bak"),
            ("*.conf\r", ""),
        ];
        for (pattern, expected) in cases {
            let paths = glob(&folder.path().join(pattern));
            let names: Vec<_> = paths
                .iter()
                .map(|path| path.file_name().unwrap().to_str().unwrap())
                .collect();
            assert_eq!(names.join(" "), expected);
        }
    }
}
