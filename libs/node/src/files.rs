//! Lists and measures files. A directory that cannot be read counts as empty.

use std::fs;
use std::path::{Path, PathBuf};

/// Returns `u64::MAX` if the file system does not tell.
pub fn free_bytes(directory: &Path) -> u64 {
    let known = nix::sys::statvfs::statvfs(directory)
        .ok()
        .filter(|disk| disk.blocks() > 0);
    known.map_or(u64::MAX, |disk| {
        disk.blocks_available().saturating_mul(disk.fragment_size())
    })
}

/// Adds up the sizes, as `of` gives them, of all files below the directory.
pub fn measure(directory: &Path, of: fn(&fs::Metadata) -> u64) -> u64 {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let size = |entry: fs::DirEntry| {
        let file = entry.metadata().ok()?;
        Some(if file.is_dir() {
            measure(&entry.path(), of)
        } else {
            of(&file)
        })
    };
    entries.filter_map(size).sum()
}

fn entries(directory: &Path, is_wanted: fn(&fs::FileType) -> bool) -> Vec<PathBuf> {
    let all = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<_> = all
        .filter(|entry| entry.file_type().is_ok_and(|kind| is_wanted(&kind)))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

pub fn changed(file: &Path) -> Option<std::time::SystemTime> {
    file.metadata().and_then(|file| file.modified()).ok()
}

pub fn files_in(directory: &Path) -> Vec<PathBuf> {
    entries(directory, fs::FileType::is_file)
}

pub fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension()
        .is_some_and(|own| endings.iter().any(|ending| own == *ending))
}

pub fn directories_in(directory: &Path) -> Vec<PathBuf> {
    entries(directory, fs::FileType::is_dir)
}
