//! Checks a step's GPUs with NVML. The results are cached in the step's directory, because opening
//! a GPU can take seconds and the step's other tasks often name the same ones.

use crate::error::{Result, because};
use crate::lock::lock_file;
use crate::node::nvml;
use crate::step::Step;
use slurm_nsys_policy::file::Policy;
use slurm_nsys_protocol::gpu::HOPPER;
use slurm_nsys_protocol::lease::{self, Entry, Fact};
use std::fs::{self, File};
use std::io::{Read, Write};

/// Fails unless each GPU belongs to the step, which means that this helper or that of an earlier
/// task could open it. Returns whether any of them is older than Hopper, and so needs DCGM paused.
///
/// Call this while still in the job's cgroup, whose device filter hides the GPUs of other jobs.
pub fn check(step: &Step, policy: &Policy, uuids: &[String]) -> Result<bool> {
    // The cache file is named after the first GPU, so tasks with different GPUs do not wait for
    // each other.
    let name = uuids.first().ok_or("no GPU was named")?;
    let file = File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(step.file(name));
    let mut file = file
        .map_err(because("gpus"))
        .and_then(|file| lock_file(file, nvml::TIMEOUT))
        .ok();
    let mut known = String::new();
    if let Some(file) = &mut file {
        let _ = file.read_to_string(&mut known);
    }
    // A line that was cut short matches neither value, and so counts as unknown.
    let is_old = |uuid: &String| {
        [true, false]
            .into_iter()
            .find(|old| known.contains(&format!("\n{uuid} {old}\n")))
    };
    if let Some(each) = uuids.iter().map(is_old).collect::<Option<Vec<bool>>>() {
        return Ok(each.contains(&true));
    }
    let gpus = nvml::inspect(&nvml::library(policy)?, uuids)?;
    let lines: String = gpus
        .iter()
        .map(|gpu| format!("\n{} {}\n", gpu.uuid, gpu.capability < HOPPER))
        .collect();
    if let Some(file) = &mut file {
        let _ = file.write_all(lines.as_bytes());
    }
    Ok(gpus.iter().any(|gpu| gpu.capability < HOPPER))
}

/// Returns whether another task of the step has put these GPUs in persistence mode and still holds
/// its lease. Call this under the lock for persistence.
pub fn are_kept_persistent(step: &Step, uuids: &[String]) -> bool {
    let keeps = |entry: &Entry| {
        matches!(&entry.fact, Fact::Holder { record, .. } if *record == step.name)
            && fs::read_to_string(step.file(&format!("persistent-{}", entry.who.task))).is_ok_and(
                |text| {
                    uuids
                        .iter()
                        .all(|uuid| text.lines().any(|line| line == uuid))
                },
            )
            && entry.is_live_holder()
    };
    lease::read().is_ok_and(|(entries, _)| entries.iter().any(keeps))
}

/// Records that this task's lease keeps these GPUs in persistence mode.
pub fn note_persistent(step: &Step, task: u32, uuids: &[String]) {
    let _ = fs::write(step.file(&format!("persistent-{task}")), uuids.join("\n"));
}
