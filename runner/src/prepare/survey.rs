//! Finds the task's GPUs, and those whose metrics it may collect.

use super::gpus::{self, Driver, Gpu};
use super::{allocation, visible};
use crate::answers::Answers;
use crate::diagnosis::Diagnosis;
use slurm_nsys_policy::file::Policy;
use slurm_nsys_policy::gpu::{self, MAX_GPUS, TURING};
use slurm_nsys_policy::handoff::Handoff;
use slurm_nsys_policy::request::{Capture, Request};
use slurm_nsys_policy::text::quote;
use std::env;

/// At a site that grants it to nobody, its lack is nobody's concern.
pub fn grants_persistence(policy: &Policy) -> bool {
    policy.rules.iter().any(|rule| rule.persistenced)
}

/// Without persistence mode a probe takes seconds.
fn is_needed(policy: &Policy, request: &Request) -> bool {
    let traces_gpus = request
        .trace
        .as_ref()
        .unwrap_or(&policy.defaults.trace)
        .apis()
        .iter()
        .any(|api| api.needs_gpu_driver());
    let uses_gpus =
        traces_gpus || request.gpu_metrics.is_some() || request.capture == Capture::CudaApi;
    let chooses_by_gpu = policy
        .installs
        .iter()
        .any(|install| install.min_compute_capability.is_some());
    gpu::has_driver() && (uses_gpus || chooses_by_gpu || grants_persistence(policy))
}

pub fn variable(name: &str) -> Option<String> {
    env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

/// Notes what it finds in the handoff, and gives the GPUs that the helper should hear of.
pub fn run(
    policy: &Policy,
    request: &Request,
    answers: &Answers,
    handoff: &mut Handoff,
) -> Vec<Gpu> {
    if !is_needed(policy, request) {
        return Vec::new();
    }
    let (probed, devices) = (
        gpus::probe_once(policy, answers),
        variable("CUDA_VISIBLE_DEVICES"),
    );
    let failure = probed
        .as_ref()
        .err()
        .map(|error| Diagnosis::new(format!("{error}."), "Tell your operators."));
    let Driver { gpus: all, cuda } = probed.unwrap_or_default();
    (handoff.capability, handoff.driver_cuda) = (all.iter().map(|gpu| gpu.capability).min(), cuda);
    if let Some(devices) = &devices {
        let order = variable("CUDA_DEVICE_ORDER");
        let doubt = visible::ambiguity(&all, devices, &handoff.node)
            .or_else(|| visible::unknown_order(&all, devices, order.as_deref(), &handoff.node));
        handoff.notes.extend(doubt.map(String::from));
    }
    let mut own = visible::select(&all, devices.as_deref());

    if request.gpu_metrics.is_some() {
        let of_step = of_step(&all);
        // One rank stands in for those that are not profiled.
        let of_others = of_step.iter().flatten().filter(|gpu| !own.contains(gpu));
        let stands_in = handoff.unprofiled_here > 0 && handoff.rank == handoff.node_lead;
        own.extend(of_others.filter(|_| stands_in).cloned().collect::<Vec<_>>());
        match failure.or_else(|| own.is_empty().then(|| has_none(devices.as_deref()))) {
            Some(obstacle) => handoff
                .unmet
                .push(format!("no GPU metrics on {}: {obstacle}", handoff.node)),
            None => choose_for_metrics(&own, of_step.as_deref(), handoff),
        }
    }
    own.truncate(MAX_GPUS);
    handoff.gpus = own.iter().map(|gpu| gpu.uuid.clone()).collect();
    own
}

/// The step's GPUs, by Slurm's variables.
pub fn of_step(all: &[Gpu]) -> Option<Vec<Gpu>> {
    allocation::of_step(
        all,
        allocation::VARIABLES
            .into_iter()
            .find_map(variable)
            .as_deref(),
    )
}

pub fn has_none(devices: Option<&str>) -> Diagnosis {
    let what = devices.map_or("this task has no GPU".into(), |value| {
        format!(
            "CUDA_VISIBLE_DEVICES={} names no GPU of this task",
            quote(value)
        )
    });
    Diagnosis::new(format!("{what}."), "Ask Slurm for one with --gpus.")
}

pub fn too_old_for_metrics(gpu: &Gpu) -> Option<Diagnosis> {
    (gpu.capability < TURING).then(|| {
        Diagnosis::new(
            "nsys has none for GPUs older than Turing.",
            "Use a node with newer ones.",
        )
    })
}

/// Why a step may not have the metrics of this GPU.
pub fn not_the_steps_alone(gpu: &Gpu, of_step: Option<&[Gpu]>) -> Option<Diagnosis> {
    if of_step.is_some_and(|of_step| !of_step.contains(gpu)) {
        return Some(Diagnosis::new(
            "Slurm did not give this step that GPU.",
            "Leave CUDA_VISIBLE_DEVICES to Slurm.",
        ));
    }
    let sign = allocation::sign_of_sharing(gpu)?;
    Some(Diagnosis::new(
        format!("that GPU may be shared with other jobs: {sign}."),
        "Ask Slurm for whole GPUs with --gpus.",
    ))
}

fn choose_for_metrics(own: &[Gpu], of_step: Option<&[Gpu]>, handoff: &mut Handoff) {
    let obstacle =
        |gpu: &Gpu| too_old_for_metrics(gpu).or_else(|| not_the_steps_alone(gpu, of_step));
    handoff.metrics_gpus = own
        .iter()
        .filter(|gpu| obstacle(gpu).is_none())
        .map(|gpu| gpu.pci.clone())
        .collect();
    let which = if handoff.metrics_gpus.is_empty() {
        ""
    } else {
        " of some GPUs"
    };
    let obstacles: std::collections::BTreeSet<Diagnosis> =
        own.iter().filter_map(obstacle).collect();
    handoff.unmet.extend(
        obstacles
            .iter()
            .map(|why| format!("no GPU metrics{which} on {}: {why}", handoff.node)),
    );
}
