//! Tells whether the driver is sure to keep the GPUs' counters from this process.
//!
//! Only nsys can say that the counters are open, and the runner always asks it. But DCGM has to be
//! paused before that, and a pause that cannot help would blank the node's monitoring for nothing.

use crate::procfs;
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use slurm_nsys_protocol::{counters, gpu};
use std::fs;

/// `CAP_SYS_ADMIN` and `CAP_PERFMON`, either of which the driver accepts.
const CAPABILITIES: u64 = 1 << 21 | 1 << 38;

/// Returns whether this process has the counters only if it can read the driver's device node.
pub fn need_a_grant() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let own =
        procfs::field(&status, "CapEff:").and_then(|digits| u64::from_str_radix(digits, 16).ok());
    gpu::driver_restricts_counters() && own.is_none_or(|own| own & CAPABILITIES == 0)
}

pub fn are_closed() -> bool {
    // A node that is missing is made on demand, with a mode that the site can choose.
    let may_have_node = counters::path()
        .is_some_and(|path| access(&*path, AccessFlags::R_OK) != Err(Errno::EACCES));
    need_a_grant() && !may_have_node
}

/// Names the ways in which a site can open the counters with this node's driver.
pub fn how_to_open() -> &'static str {
    if counters::can_be_granted() {
        "Ask your operators about the policy's gpu_counters, or to load the driver with \
         NVreg_RestrictProfilingToAdminUsers=0, which opens the counters to all users."
    } else {
        "Ask your operators to load the driver with NVreg_RestrictProfilingToAdminUsers=0 (which \
         clears RmProfilingAdminOnly), for all users or in a prolog for exclusive jobs. Only from \
         driver R610 on can the policy's gpu_counters grant them to one user."
    }
}
