//! Tells whether the driver is sure to keep the GPUs' counters from this process.
//!
//! Only nsys can say that the counters are open, and the runner always asks it. But DCGM has to be
//! paused before that, and a pause that cannot help would blank the node's monitoring for nothing.

use crate::procfs;
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use slurm_nsys_protocol::gpu;
use std::fs;

/// From R610 on, the driver describes here the device node through which a site can grant the
/// counters.
const PROFILER_DEVICE: &str = "/proc/driver/nvidia/capabilities/profiler-device";
/// `CAP_SYS_ADMIN` and `CAP_PERFMON`, either of which the driver accepts.
const CAPABILITIES: u64 = 1 << 21 | 1 << 38;

fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    procfs::field(&text, name).map(Into::into)
}

pub fn are_closed() -> bool {
    let own = field("/proc/self/status", "CapEff:")
        .and_then(|digits| u64::from_str_radix(&digits, 16).ok());
    let has_capability = own.is_some_and(|own| own & CAPABILITIES != 0);
    // A node that is missing is made on demand, with a mode that the site can choose.
    let may_have_node = field(PROFILER_DEVICE, "DeviceFileMinor:").is_some_and(|minor| {
        access(
            format!("/dev/nvidia-caps/nvidia-cap{minor}").as_str(),
            AccessFlags::R_OK,
        ) != Err(Errno::EACCES)
    });
    gpu::driver_restricts_counters() && !has_capability && !may_have_node
}
