//! perf inside the job's cgroup. `make privileged` runs these where the level only reads 3, and
//! `make vm` where the kernel enforces it.

mod client;
mod sampling;

use crate::support::{GpuNode, Rank};

pub fn granting(level: i32) -> GpuNode {
    GpuNode::new(&format!(
        "version = 1\n[[rule]]\ngroups = ['profilers']\nperf_job_level = {level}\n"
    ))
}

pub fn brokers(node: &GpuNode) -> Vec<String> {
    node.site
        .sh("pgrep -r R,S,D,T,t -x slurm-nsys-perf")
        .stdout
        .lines()
        .map(String::from)
        .collect()
}

pub fn kernel_frames(rank: &Rank) -> u64 {
    rank.count("SAMPLING_CALLCHAINS where kernelMode = 1")
}

/// Spends its time in the kernel and out of it.
pub const BUSY: &str = "dd if=/dev/zero of=/dev/null bs=512 count=400000 status=none";
