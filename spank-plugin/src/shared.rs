//! The memory files and the socket that a step's tasks on the node share. Root makes them, and
//! never reads them.

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use std::fs::File;
use std::os::unix::net::UnixDatagram;
use std::sync::OnceLock;

/// Where the runners work, for the sweeper.
pub static TRAILS: SharedFile = SharedFile(OnceLock::new());
/// What one task has learnt from nsys and NVML, for the others.
pub static ANSWERS: SharedFile = SharedFile(OnceLock::new());

/// Runners send descriptors of their directories through this, for the sweeper.
///
/// slurmstepd must keep it until it exits. Closing it would close whatever the user has sent, and
/// that could block.
pub static PINS: OnceLock<Pins> = OnceLock::new();

pub struct Pins {
    pub runners_end: UnixDatagram,
    pub sweepers_end: UnixDatagram,
}

pub struct SharedFile(OnceLock<File>);

/// In slurmstepd, before it forks the tasks.
pub fn create() {
    for (shared, name) in [
        (&TRAILS, "slurm-nsys-trails"),
        (&ANSWERS, "slurm-nsys-answers"),
    ] {
        if let Ok(file) = memfd_create(name, MFdFlags::MFD_CLOEXEC)
            && fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND)).is_ok()
        {
            let _ = shared.0.set(file.into());
        }
    }
    if let Ok((runners_end, sweepers_end)) = UnixDatagram::pair() {
        PINS.get_or_init(|| Pins {
            runners_end,
            sweepers_end,
        });
    }
}

impl SharedFile {
    pub fn open(&self) -> Option<File> {
        self.0.get()?.try_clone().ok()
    }
}
