//! Reads the node's entries, and tells which holders are still alive.

use super::entry::{Entry, Fact};
use crate::step::{RECORD, STEPS};
use nix::fcntl::{Flock, FlockArg};
use std::path::{Path, PathBuf};

/// The directory that holds the entries. The digit is the version of their format.
pub const DIRECTORY: &str = "/run/slurm-nsys/leases-1";

/// Returns the seconds since boot. That clock cannot jump, and `/run` is emptied when it restarts.
pub fn now() -> u64 {
    nix::time::clock_gettime(nix::time::ClockId::CLOCK_BOOTTIME)
        .map_or(u64::MAX, |time| time.tv_sec() as u64)
}

/// Returns whether a living process holds an exclusive lock on this file.
pub fn is_locked(path: &Path) -> bool {
    let probe =
        std::fs::File::open(path).map(|file| Flock::lock(file, FlockArg::LockSharedNonblock));
    matches!(probe, Ok(Err((_, nix::Error::EWOULDBLOCK))))
}

/// Returns the path of a link to the task's cgroup. It exists if a suspension ends the task's leases.
pub fn suspension_link(record: &str, task: u32) -> PathBuf {
    Path::new(STEPS).join(record).join(format!("cgroup-{task}"))
}

/// This goes by what was ordered, since a process that waits for a disk keeps a freeze from finishing.
fn is_frozen(cgroup: &Path) -> bool {
    let says = |file: PathBuf, words: &[&str]| {
        std::fs::read_to_string(file).is_ok_and(|text| words.contains(&text.trim()))
    };
    says(cgroup.join("freezer.state"), &["FROZEN", "FREEZING"])
        || cgroup
            .ancestors()
            .any(|above| says(above.join("cgroup.freeze"), &["1"]))
}

impl Entry {
    /// Returns whether this is a holder whose helper is alive, and so will undo its changes.
    pub fn has_helper(&self) -> bool {
        is_locked(&Path::new(DIRECTORY).join(self.name()))
    }

    /// Returns whether this is a holder whose helper and step are alive, whose time is not up, and
    /// whose job is not suspended, if that matters.
    pub fn is_live_holder(&self) -> bool {
        let Fact::Holder { record, until, .. } = &self.fact else {
            return false;
        };
        until.is_none_or(|until| now() < until)
            && self.has_helper()
            && is_locked(&Path::new(STEPS).join(record).join(RECORD))
            && !std::fs::read_link(suspension_link(record, self.who.task))
                .is_ok_and(|cgroup| is_frozen(&cgroup))
    }
}

/// Returns the node's entries, and the file names that this release does not understand.
pub fn read() -> std::io::Result<(Vec<Entry>, Vec<String>)> {
    let (mut entries, mut unknown) = (Vec::new(), Vec::new());
    let listing = match std::fs::read_dir(DIRECTORY) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            return Ok((entries, unknown));
        }
        listing => listing?,
    };
    for file in listing {
        let name = file?.file_name().to_string_lossy().into_owned();
        match Entry::parse(&name) {
            Some(entry) => entries.push(entry),
            None => unknown.push(name),
        }
    }
    Ok((entries, unknown))
}
