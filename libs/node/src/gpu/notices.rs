//! The notices about GPUs that the runner and the doctor both give.

use super::allocation;
use super::nvml::Gpu;
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_protocol::gpu::TURING;
use slurm_nsys_protocol::text::quote;

pub fn has_none(devices: Option<&str>) -> Notice {
    let what = devices.map_or("this task has no GPU".into(), |value| {
        format!(
            "CUDA_VISIBLE_DEVICES={} names no GPU of this task",
            quote(value)
        )
    });
    Notice::new(
        Code::NoGpuMetrics,
        format!("{what}."),
        "Ask Slurm for one with --gpus.",
    )
}

pub fn too_old_for_metrics(gpu: &Gpu) -> Option<Notice> {
    (gpu.capability < TURING).then(|| {
        Notice::new(
            Code::NoGpuMetrics,
            "nsys has none for GPUs older than Turing.",
            "Use a node with newer ones.",
        )
    })
}

/// Says why a step may not have the metrics of this GPU.
pub fn not_the_steps_alone(gpu: &Gpu, of_step: Option<&[Gpu]>) -> Option<Notice> {
    if of_step.is_some_and(|of_step| !of_step.contains(gpu)) {
        return Some(Notice::new(
            Code::NoGpuMetrics,
            "Slurm did not give this step that GPU.",
            "Leave CUDA_VISIBLE_DEVICES to Slurm.",
        ));
    }
    let sign = allocation::sign_of_sharing(gpu)?;
    Some(Notice::new(
        Code::NoGpuMetrics,
        format!("that GPU may be shared with other jobs: {sign}."),
        "Ask Slurm for whole GPUs with --gpus.",
    ))
}

pub fn without_persistence(node: &str, reason: &str) -> Notice {
    Notice::new(
        Code::PersistenceOff,
        format!("persistence mode is off on {node}, and {reason}. CUDA will start slowly."),
        "Ask your operators about persistenced.",
    )
}

pub fn without_dcgm_pause(node: &str, reason: &str) -> Notice {
    Notice::new(
        Code::DcgmNotPaused,
        format!("GPU metrics may fail on {node}: {reason}."),
        "Ask your operators about dcgm_pause.",
    )
}

pub fn without_counters(node: &str, reason: &str) -> Notice {
    Notice::new(
        Code::NoGpuMetrics,
        format!("the GPU counters on {node} were not opened to you: {reason}."),
        "Ask your operators about gpu_counters.",
    )
}
