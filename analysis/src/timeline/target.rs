//! The file that a timeline goes to. It appears only once it is whole.

use super::markers;
use crate::cleanup::private_directory;
use crate::text::shown;
use anyhow::{Context, Result, ensure};
use std::fs::{self, File};
use std::io::{self, BufWriter, Read};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// A timeline of ours names its first track within so many bytes.
const HEAD_BYTES: u64 = 64;

pub struct Target {
    path: PathBuf,
    /// The parts are made here, beside the file, where there must be room for them anyway.
    pub scratch: TempDir,
}

impl Target {
    /// Fails unless the file can be written without destroying anything but an older timeline.
    pub fn claim(path: &Path) -> Result<Target> {
        let cannot_write = || format!("cannot write {}", shown(path));
        if let Ok(file) = path.metadata() {
            let mut start = Vec::new();
            if file.is_file() {
                File::open(path)
                    .and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut start))
                    .with_context(cannot_write)?;
            }
            let is_ours = start
                .windows(markers::TRACK.len())
                .any(|part| part == markers::TRACK.as_bytes());
            ensure!(
                file.is_file() && (start.is_empty() || is_ours),
                "{} exists and is no timeline, so it is left alone. Give -o the name of a new \
                 file, such as run.pftrace.",
                shown(path)
            );
        }
        let beside = Path::new(".").join(path.parent().unwrap_or(path));
        let scratch = private_directory(&beside, ".nsys-timeline-")
            .map_err(|error| io::Error::from(error.kind()));
        Ok(Target {
            path: path.into(),
            scratch: scratch.with_context(cannot_write)?,
        })
    }

    /// Lets `write` write the file, and returns its size.
    pub fn write(self, write: impl FnOnce(BufWriter<File>) -> io::Result<()>) -> Result<u64> {
        let draft = self.scratch.path().join("whole");
        let written = File::create(&draft)
            .and_then(|file| write(BufWriter::new(file)))
            .and_then(|()| fs::rename(&draft, &self.path))
            .and_then(|()| self.path.metadata());
        Ok(written
            .with_context(|| format!("cannot write {}", shown(&self.path)))?
            .len())
    }
}
