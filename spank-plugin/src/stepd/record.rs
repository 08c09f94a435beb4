//! Writes the step record, from which the helper learns about its caller's step.

use crate::sys::{self, Item, Spank};
use nix::fcntl::{Flock, FlockArg};
use slurm_nsys_protocol::options::RawOptions;
use slurm_nsys_protocol::step::{RECORD, RUN, STEPS, StepCgroup, StepId, StepRecord};
use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

/// The step's directory, and the lock on its record. The kernel releases the lock however
/// slurmstepd dies, which is how the helper knows that the step has ended.
static RECORDED: Mutex<Option<(PathBuf, Flock<File>)>> = Mutex::new(None);

/// Writes and locks the record. If that fails, the step gets no leases and the helper says why.
pub fn write(spank: Spank, step: StepId, options: RawOptions) -> Option<()> {
    let record = StepRecord {
        job: spank.number(Item::JobId)?,
        step,
        uid: spank.number(Item::JobUid)?,
        cgroup: StepCgroup::of_slurmstepd(&fs::read_to_string("/proc/self/cgroup").ok()?, step)?,
        tasks: spank.number(Item::LocalTasks)?,
        slurm: sys::SLURM_VERSION,
        options,
    };
    let directory = Path::new(STEPS).join(format!("{}.{step}.{}", record.job, std::process::id()));
    let _ = DirBuilder::new().mode(0o755).create(RUN);
    DirBuilder::new()
        .mode(0o700)
        .recursive(true)
        .create(&directory)
        .ok()?;
    match write_locked(&directory.join(RECORD), &record.encode()) {
        Some(lock) => *RECORDED.lock().ok()? = Some((directory, lock)),
        None => fs::remove_dir_all(directory).ok()?,
    }
    Some(())
}

fn write_locked(path: &Path, bytes: &[u8]) -> Option<Flock<File>> {
    File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)
        .ok()?
        .write_all(bytes)
        .ok()?;
    // The locked descriptor is read-only, since each task has a copy until it executes its program.
    Flock::lock(File::open(path).ok()?, FlockArg::LockExclusiveNonblock).ok()
}

pub fn remove() {
    if let Some((directory, _lock)) = RECORDED
        .lock()
        .ok()
        .and_then(|mut recorded| recorded.take())
    {
        let _ = fs::remove_dir_all(directory);
    }
}
