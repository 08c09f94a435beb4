//! Memory files that all of a step's tasks on the node append to. Root makes them, and never reads them.

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use std::fs::File;
use std::sync::OnceLock;

/// Where the runners work, for the sweeper.
pub static TRAILS: SharedFile = SharedFile(OnceLock::new());
/// What one task has learnt from nsys and NVML, for the others.
pub static ANSWERS: SharedFile = SharedFile(OnceLock::new());

pub struct SharedFile(OnceLock<File>);

/// In slurmstepd, before it forks the tasks.
pub fn create() {
    for (shared, name) in [(&TRAILS, "slurm-nsys-trails"), (&ANSWERS, "slurm-nsys-answers")] {
        if let Ok(file) = memfd_create(name, MFdFlags::MFD_CLOEXEC)
            && fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND)).is_ok()
        {
            let _ = shared.0.set(file.into());
        }
    }
}

impl SharedFile {
    pub fn open(&self) -> Option<File> {
        self.0.get()?.try_clone().ok()
    }
}
