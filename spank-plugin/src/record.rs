//! Records the step for the helper. This runs as root.

use crate::sys::{self, Item, Spank};
use nix::fcntl::{Flock, FlockArg};
use slurm_nsys_protocol::options::RawOptions;
use slurm_nsys_protocol::step::{RECORD, RUN, Record, STEPS, StepCgroup, StepId};
use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

/// The step's folder, and the lock that ends with slurmstepd however that dies.
static RECORDED: Mutex<Option<(PathBuf, Flock<File>)>> = Mutex::new(None);

/// A failure costs only the leases, and the helper tells the user of it.
pub fn write(spank: Spank, step: StepId, options: RawOptions) -> Option<()> {
    let record = Record {
        job: spank.number(Item::JobId)?,
        step,
        uid: spank.number(Item::JobUid)?,
        cgroup: StepCgroup::of_slurmstepd(&fs::read_to_string("/proc/self/cgroup").ok()?, step)?,
        tasks: spank.number(Item::LocalTasks)?,
        slurm: sys::VERSION,
        options,
    };
    let folder = Path::new(STEPS).join(format!("{}.{step}.{}", record.job, std::process::id()));
    let _ = DirBuilder::new().mode(0o755).create(RUN);
    DirBuilder::new()
        .mode(0o700)
        .recursive(true)
        .create(&folder)
        .ok()?;
    match write_locked(&folder.join(RECORD), &record.encode()) {
        Some(lock) => *RECORDED.lock().ok()? = Some((folder, lock)),
        None => fs::remove_dir_all(folder).ok()?,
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
    // Read-only, since each task has a copy of this descriptor until it executes its program.
    Flock::lock(File::open(path).ok()?, FlockArg::LockExclusiveNonblock).ok()
}

pub fn remove() {
    if let Some((folder, _lock)) = RECORDED
        .lock()
        .ok()
        .and_then(|mut recorded| recorded.take())
    {
        let _ = fs::remove_dir_all(folder);
    }
}
