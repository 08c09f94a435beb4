//! What the helper and the runner both need to know about GPUs.

use crate::file::{ComputeCapability, Policy};
use std::fs;
use std::path::{Path, PathBuf};

/// nsys has GPU metrics from this generation on.
pub const TURING: ComputeCapability = ComputeCapability(7, 5);
/// From this generation on, DCGM and a profiler can read the counters together.
pub const HOPPER: ComputeCapability = ComputeCapability(9, 0);
/// The most GPUs that one task may name to the helper.
pub const MAX_GPUS: usize = 64;

const NVML_FOLDERS: [&str; 4] = [
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/usr/lib/wsl/lib",
];

pub fn has_driver() -> bool {
    ["/dev/nvidiactl", "/proc/driver/nvidia/version", "/dev/dxg"]
        .iter()
        .any(|path| Path::new(path).exists())
}

/// Whether the driver keeps the GPUs' counters from ordinary users, as it does by default.
///
/// This is no refusal: it stays true for a user to whom the site has granted the counters.
pub fn driver_restricts_counters() -> bool {
    let parameters = fs::read_to_string("/proc/driver/nvidia/params").unwrap_or_default();
    parameters.lines().any(|line| {
        line.strip_prefix("RmProfilingAdminOnly:")
            .is_some_and(|value| value.trim() != "0")
    })
}

/// `GPU-` and a UUID.
pub fn is_uuid(text: &str) -> bool {
    text.strip_prefix("GPU-")
        .is_some_and(|id| id.len() == 36 && id.chars().all(|c| c.is_ascii_hexdigit() || c == '-'))
}

impl Policy {
    pub fn nvml_library(&self) -> Option<PathBuf> {
        let mut usual = NVML_FOLDERS
            .iter()
            .map(|folder| Path::new(folder).join("libnvidia-ml.so.1"));
        self.nvml
            .library
            .as_ref()
            .map(|library| library.path().into())
            .or_else(|| usual.find(|path| path.exists()))
    }

    pub fn dcgmi(&self) -> &Path {
        self.dcgm
            .dcgmi
            .as_ref()
            .map_or(Path::new("/usr/bin/dcgmi"), |dcgmi| dcgmi.path())
    }

    /// Whether there is anything to pause or stop.
    pub fn has_dcgm(&self) -> bool {
        self.dcgmi().exists() || !self.dcgm.stop_units.is_empty()
    }

    pub fn persistenced_unit(&self) -> &str {
        self.persistenced
            .unit
            .as_ref()
            .map_or("nvidia-persistenced.service", |unit| unit.name())
    }

    pub fn squeue(&self) -> &Path {
        self.slurm
            .squeue
            .as_ref()
            .map_or(Path::new("/usr/bin/squeue"), |squeue| squeue.path())
    }
}
