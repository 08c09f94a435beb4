//! What NVML has told root about a step's GPUs, kept in the step's folder so that its other tasks
//! need not ask.

use crate::node::{self, nvml};
use crate::step::Step;
use crate::{Result, because};
use slurm_nsys_policy::file::Policy;
use slurm_nsys_protocol::gpu::HOPPER;
use slurm_nsys_protocol::lease::{self, Entry, Fact};
use std::fs::{self, File};
use std::io::{Read, Write};

/// Whether any is older than Hopper. Fails unless each is the step's: this or an earlier task's
/// helper could open it. Must run while we are still in the job's cgroup, whose device filter hides
/// other jobs' GPUs.
pub fn check(step: &Step, policy: &Policy, uuids: &[String]) -> Result<bool> {
    // Tasks with a GPU each do not wait for one another.
    let name = uuids.first().ok_or("no GPU was named")?;
    let file = File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(step.file(name));
    let mut file = file
        .map_err(because("gpus"))
        .and_then(|file| node::lock_file(file, nvml::LIMIT))
        .ok();
    let mut known = String::new();
    file.iter_mut()
        .for_each(|file| drop(file.read_to_string(&mut known)));
    // A line that was cut short matches neither.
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
    file.iter_mut()
        .for_each(|file| drop(file.write_all(lines.as_bytes())));
    Ok(gpus.iter().any(|gpu| gpu.capability < HOPPER))
}

/// Under the node's lock: whether a task of the step that still holds its lease has seen to the
/// persistence of these.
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

pub fn note_persistent(step: &Step, task: u32, uuids: &[String]) {
    let _ = fs::write(step.file(&format!("persistent-{task}")), uuids.join("\n"));
}
