//! Finds programs, and makes paths absolute.

use nix::unistd::{AccessFlags, access};
use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

/// These directories are searched when the job has no PATH, as under `--export=NONE`.
pub const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, AccessFlags::X_OK).is_ok()
}

/// Makes a path absolute, and expands a leading `~`. No shell expands the `~` of `--option=~/x`, or
/// of an `#SBATCH` line.
pub fn absolute(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => std::path::absolute(path).unwrap_or_else(|_| path.into()),
    }
}

pub fn on_path(name: &str) -> Option<PathBuf> {
    let directories = env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    env::split_paths(&directories)
        .map(|directory| absolute(&directory.join(name)))
        .find(|path| is_executable(path))
}

/// Keeps the first of the paths that lead to the same file.
pub fn without_repeats(paths: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut seen = BTreeSet::new();
    paths
        .filter(|path| seen.insert(path.canonicalize().ok()))
        .collect()
}
