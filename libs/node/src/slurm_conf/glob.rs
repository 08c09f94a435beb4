//! Expands the wildcards that Slurm allows in the names of included files.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Returns the paths that a shell pattern names, in sorted order. A component with no wildcard need
/// not exist.
pub fn expand(pattern: &Path) -> Vec<PathBuf> {
    pattern
        .iter()
        .fold(vec![PathBuf::new()], |directories, part| {
            let wanted = part.as_bytes();
            if !wanted.iter().any(|byte| b"*?[".contains(byte)) {
                return directories
                    .iter()
                    .map(|directory| directory.join(part))
                    .collect();
            }
            let fits = |name: &[u8]| {
                (wanted.starts_with(b".") || !name.starts_with(b".")) && matches(wanted, name)
            };
            let entries = directories
                .iter()
                .flat_map(|directory| fs::read_dir(directory).into_iter().flatten().flatten());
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
        let directory = tempfile::tempdir().unwrap();
        for name in ["b.conf", "10-a.conf", ".hidden.conf", "b.conf.bak"] {
            fs::write(directory.path().join(name), "").unwrap();
        }
        let cases = [
            ("*.conf", "10-a.conf b.conf"),
            ("[0-9]?-*", "10-a.conf"),
            ("[!0-9]*k", "b.conf.bak"),
            ("*.conf\r", ""),
        ];
        for (pattern, expected) in cases {
            let paths = expand(&directory.path().join(pattern));
            let names: Vec<_> = paths
                .iter()
                .map(|path| path.file_name().unwrap().to_str().unwrap())
                .collect();
            assert_eq!(names.join(" "), expected);
        }
    }
}
