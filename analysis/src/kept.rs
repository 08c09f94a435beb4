//! The private directories in which results are kept from one command to the next.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

const DAY: Duration = Duration::from_secs(24 * 3600);
const KEPT_DAYS: u32 = 30;

/// Returns a text that changes whenever the file does, and with each release of this program.
pub fn stamp(file: &Path) -> io::Result<String> {
    let (path, file) = (file.canonicalize()?, file.metadata()?);
    let times = [
        file.mtime(),
        file.mtime_nsec(),
        file.ctime(),
        file.ctime_nsec(),
    ];
    Ok(format!(
        "{} {path:?} {} {times:?}",
        env!("CARGO_PKG_VERSION"),
        file.len()
    ))
}

fn path(base: &Path, name: &str) -> PathBuf {
    base.join(format!("{name}-{}", nix::unistd::geteuid()))
}

/// Finds the user's directory of this name in `base`. Returns `None` if anyone else has access to it.
pub fn find(base: &Path, name: &str) -> Option<PathBuf> {
    let (directory, uid) = (path(base, name), nix::unistd::geteuid().as_raw());
    let is_ours = directory
        .symlink_metadata()
        .is_ok_and(|own| own.is_dir() && own.uid() == uid && own.mode() & 0o77 == 0);
    is_ours.then_some(directory)
}

/// Does the same, but makes the directory if need be, and removes what is stale in it.
pub fn open(base: &Path, name: &str) -> Option<PathBuf> {
    let _may_exist = DirBuilder::new().mode(0o700).create(path(base, name));
    find(base, name).inspect(|directory| prune(directory))
}

/// Removes the results that have not been used for long, and the work of commands that were killed.
fn prune(directory: &Path) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let Ok(file) = entry.metadata() else { continue };
        let age = file
            .modified()
            .ok()
            .and_then(|time| time.elapsed().ok())
            .unwrap_or_default();
        let _ = match file.is_dir() {
            true if age > DAY => fs::remove_dir_all(entry.path()),
            false if age > KEPT_DAYS * DAY => fs::remove_file(entry.path()),
            _ => Ok(()),
        };
    }
}
