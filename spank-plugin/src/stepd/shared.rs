//! Creates the memory files and the socket that a step's tasks share on one node. Root never reads
//! from them.

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use std::fs::File;
use std::os::unix::net::UnixDatagram;
use std::sync::OnceLock;

/// Each runner records here where it works, so that the sweeper can recover its data.
pub static RECOVERY_RECORDS: SharedFile = SharedFile(OnceLock::new());
/// A runner writes here if it leaves files that the step's other processes still need.
pub static SWEEP_REQUEST: SharedFile = SharedFile(OnceLock::new());
/// Tasks cache here what they have learnt from nsys and NVML, so that the others need not ask.
pub static PROBE_CACHE: SharedFile = SharedFile(OnceLock::new());

/// Runners send descriptors of their directories through this, for the sweeper.
///
/// slurmstepd must keep it until it exits. Closing it would close whatever the user has sent, and
/// that could block.
pub static PINS: OnceLock<Pins> = OnceLock::new();

pub struct Pins {
    pub runners_end: UnixDatagram,
    pub sweepers_end: UnixDatagram,
}

/// An append-only memory file, which tasks inherit when slurmstepd forks them.
pub struct SharedFile(OnceLock<File>);

/// Creates the files and the socket. Call this before slurmstepd forks the tasks.
pub fn create() {
    for (shared, name) in [
        (&RECOVERY_RECORDS, "slurm-nsys-recovery"),
        (&SWEEP_REQUEST, "slurm-nsys-sweep-request"),
        (&PROBE_CACHE, "slurm-nsys-probe-cache"),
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
    /// Returns a new descriptor of the file, or `None` if the file could not be created.
    pub fn open(&self) -> Option<File> {
        self.0.get()?.try_clone().ok()
    }
}
