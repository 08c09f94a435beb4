//! Expands the user's paths into files, and groups the files by their directory.

use crate::text::{file_name, shown};
use anyhow::{Context, Result};
use slurm_nsys_job::manifest::{ending, is_manifest};
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

pub const CAPTURE_EXTENSIONS: [&str; 4] = ["nsys-rep", "qdrep", "sqlite", "qdstrm"];

/// The files that the user asked for in one directory.
pub struct Directory {
    /// The path as the user first wrote it.
    pub path: PathBuf,
    real_path: PathBuf,
    pub files: BTreeSet<PathBuf>,
    /// The user named the directory itself, and not just some of its files.
    pub is_whole: bool,
    /// The indexes of the paths that lead here.
    pub named_by: Vec<usize>,
}

/// Returns each directory once, in the order in which the paths first name it.
pub fn group(paths: &[PathBuf]) -> Result<Vec<Directory>> {
    let mut directories: Vec<Directory> = Vec::new();
    for (place, path) in paths.iter().enumerate() {
        let cannot_read = || format!("cannot read {}", shown(path));
        let is_whole = fs::metadata(path).with_context(cannot_read)?.is_dir();
        let parent = if is_whole {
            path
        } else {
            path.parent().unwrap_or(path)
        };
        let real_path = Path::new(".")
            .join(parent)
            .canonicalize()
            .with_context(cannot_read)?;
        let known = directories
            .iter()
            .position(|known| known.real_path == real_path);
        let index = known.unwrap_or_else(|| {
            directories.push(Directory {
                path: parent.into(),
                real_path,
                files: BTreeSet::new(),
                is_whole,
                named_by: Vec::new(),
            });
            directories.len() - 1
        });
        let directory = &mut directories[index];
        directory.named_by.push(place);
        directory.is_whole |= is_whole;
        if is_whole {
            let entries = fs::read_dir(path).with_context(cannot_read)?.flatten();
            let files = entries.map(|entry| directory.path.join(entry.file_name()));
            directory
                .files
                .extend(files.filter(|file| is_capture_or_manifest(file)));
        } else {
            let name = path.file_name().unwrap_or_default();
            directory.files.insert(directory.path.join(name));
        }
    }
    Ok(directories)
}

fn is_capture_or_manifest(file: &Path) -> bool {
    !file_name(file).starts_with('.')
        && !file.is_dir()
        && (CAPTURE_EXTENSIONS.contains(&&*ending(file)) || is_manifest(file))
}
