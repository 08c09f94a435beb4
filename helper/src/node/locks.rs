//! The locks on the node's leases.
//!
//! Each [`Lane`] has a lock file. A helper that is at work also shares the lock on the lease
//! directory. That tells `doctor` of its work, and excludes the helpers of earlier releases, which
//! take that lock for themselves.

use crate::error::{Result, because};
use crate::ledger::Lane;
use crate::lock::{lock_file, share_file};
use nix::fcntl::Flock;
use slurm_nsys_protocol::lease::DIRECTORY;
use slurm_nsys_protocol::step::RUN;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// How long to wait for a lock. This is longer than any one command may take under it.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(45);

/// Proof that this process shares the lock on the lease directory, which only root can open.
pub struct AtWork {
    _lock: Flock<File>,
}

/// Proof that this process holds the lock of one lane.
pub struct LockedNode<'a> {
    _at_work: &'a AtWork,
    _lock: Flock<File>,
}

pub fn start_work(timeout: Duration) -> Result<AtWork> {
    let _ = (fs::create_dir(RUN), fs::create_dir(DIRECTORY));
    let directory = File::options()
        .read(true)
        .custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW)
        .open(DIRECTORY);
    let directory = directory.map_err(because(DIRECTORY))?;
    if !directory
        .metadata()
        .is_ok_and(|directory| directory.uid() == 0 && directory.mode() & 0o077 == 0)
    {
        return Err(format!("{DIRECTORY} must belong to root, with mode 700"));
    }
    Ok(AtWork {
        _lock: share_file(directory, timeout)?,
    })
}

/// Returns the path of a lane's lock. It is made before the lane's first change and never removed,
/// so that an undo needs no room in /run.
pub fn lock_path(lane: Lane) -> PathBuf {
    Path::new(RUN).join(format!("{}.lock", lane.name()))
}

impl AtWork {
    pub fn lock(&self, lane: Lane, timeout: Duration) -> Result<LockedNode<'_>> {
        let file = File::options()
            .append(true)
            .create(true)
            .custom_flags(libc::O_NOFOLLOW)
            .open(lock_path(lane));
        let file = file.map_err(because("cannot make the lock"))?;
        Ok(LockedNode {
            _at_work: self,
            _lock: lock_file(file, timeout)?,
        })
    }
}
