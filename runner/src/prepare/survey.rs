//! Finds the task's GPUs, and those whose metrics it may collect.

use slurm_nsys_job::handoff::{EarlyNotices, TaskSpec};
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_job::request::{Capture, Request};
use slurm_nsys_node::gpu::notices::{has_none, not_the_steps_alone, too_old_for_metrics};
use slurm_nsys_node::gpu::nvml::{self, Driver, Gpu};
use slurm_nsys_node::gpu::{allocation, variable, visible};
use slurm_nsys_node::probe_cache::ProbeCache;
use slurm_nsys_policy::file::Policy;
use slurm_nsys_protocol::gpu::{self, ComputeCapability, MAX_GPUS};
use std::collections::BTreeSet;

/// Tells whether any rule grants persistence mode. If none does, its absence is not worth a
/// warning.
pub fn grants_persistence(policy: &Policy) -> bool {
    policy.rules.iter().any(|rule| rule.persistenced)
}

/// Tells whether the GPUs must be probed at all. Without persistence mode a probe takes seconds.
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

#[derive(Default)]
pub struct Survey {
    /// The GPUs that the helper should hear of.
    pub gpus: Vec<Gpu>,
    /// The PCI addresses of the GPUs whose metrics the task may collect.
    pub metrics_gpus: Vec<String>,
    /// Whether a task that collects metrics can open a GPU that other jobs can use too.
    pub shares_gpus: bool,
    /// The compute capability of the oldest GPU that the task can open.
    pub oldest: Option<ComputeCapability>,
    pub driver_cuda: Option<u32>,
}

pub fn run(
    policy: &Policy,
    request: &Request,
    cache: &ProbeCache,
    spec: &TaskSpec,
    notices: &mut EarlyNotices,
) -> Survey {
    if !is_needed(policy, request) {
        return Survey::default();
    }
    let node = &spec.node;
    let probed = nvml::probe_once(policy, cache);
    let failure = probed.as_ref().err().map(|error| {
        Notice::new(
            Code::NoGpuMetrics,
            format!("{error}."),
            "Tell your operators.",
        )
    });
    let Driver { gpus: all, cuda } = probed.unwrap_or_default();

    let devices = variable("CUDA_VISIBLE_DEVICES");
    if let Some(devices) = &devices {
        let order = variable("CUDA_DEVICE_ORDER");
        let doubt = visible::ambiguity(&all, devices, node)
            .or_else(|| visible::unknown_order(&all, devices, order.as_deref(), node));
        notices.notes.extend(doubt);
    }
    let mut own = visible::select(&all, devices.as_deref());

    let (mut metrics_gpus, mut shares_gpus) = (Vec::new(), false);
    if request.gpu_metrics.is_some() {
        let of_step = allocation::of_this_step(&all);
        shares_gpus = allocation::reaches_shared_gpu(&all, of_step.as_deref());
        // The node's first profiled rank also collects for the GPUs of the ranks that are not
        // profiled.
        if spec.unprofiled_here > 0 && spec.rank == spec.first_rank_on_node {
            let of_others = of_step.iter().flatten().filter(|gpu| !own.contains(gpu));
            own.extend(of_others.cloned().collect::<Vec<_>>());
        }
        match failure.or_else(|| own.is_empty().then(|| has_none(devices.as_deref()))) {
            Some(obstacle) => notices
                .unmet
                .push(obstacle.with_consequence(&format!("no GPU metrics on {node}"))),
            None => {
                let uses_nsys = request.capture != Capture::Never;
                metrics_gpus = choose_for_metrics(
                    &own,
                    of_step.as_deref(),
                    uses_nsys,
                    node,
                    &mut notices.unmet,
                )
            }
        }
    }
    own.truncate(MAX_GPUS);
    Survey {
        gpus: own,
        metrics_gpus,
        shares_gpus,
        oldest: all.iter().map(|gpu| gpu.capability).min(),
        driver_cuda: cuda,
    }
}

/// Returns the PCI addresses of the GPUs that are fit for metrics, and notes why the others are
/// not.
fn choose_for_metrics(
    own: &[Gpu],
    of_step: Option<&[Gpu]>,
    uses_nsys: bool,
    node: &str,
    unmet: &mut Vec<Notice>,
) -> Vec<String> {
    let (mut chosen, mut obstacles) = (Vec::new(), BTreeSet::new());
    for gpu in own {
        match too_old_for_metrics(gpu)
            .filter(|_| uses_nsys)
            .or_else(|| not_the_steps_alone(gpu, of_step))
        {
            Some(obstacle) => drop(obstacles.insert(obstacle)),
            None => chosen.push(gpu.pci.clone()),
        }
    }
    let which = if chosen.is_empty() {
        ""
    } else {
        " of some GPUs"
    };
    for obstacle in obstacles {
        unmet.push(obstacle.with_consequence(&format!("no GPU metrics{which} on {node}")));
    }
    chosen
}
