//! Adds GPU metrics to the plan, for the GPUs that `prepare` found.

use super::session::Session;
use crate::context::Task;
use slurm_nsys_job::manifest::Manifest;
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_job::request::{GpuMetrics, flag_of};
use slurm_nsys_node::gpu::notices::{without_counters, without_dcgm_pause};
use slurm_nsys_node::gpu::nvml::devices_in_reach;
use slurm_nsys_node::lock::try_lock;
use slurm_nsys_node::nsys::help::Help;
use slurm_nsys_node::nsys::metrics::{
    Refusal, devices_flag, none_in_this_nsys, number_of, obstacle, refusal_of, split_flags,
};
use slurm_nsys_node::nsys::plan::Plan;

const FREQUENCY: &str = "--gpu-metrics-frequency";

pub fn add(wanted: GpuMetrics, task: &Task, help: &Help, session: &mut Session, plan: &mut Plan) {
    // nsys refuses the user's own metrics flags, such as --gpu-metrics-set, unless it is given a
    // GPU.
    let (own_flags, other_flags) = split_flags(&plan.flags);
    plan.flags = other_flags;
    if task.prepared.metrics_gpus.is_empty() {
        return;
    }
    let Some(flag) = devices_flag(help) else {
        let consequence = format!("no GPU metrics on {}", task.spec.node);
        return plan
            .unmet
            .push(none_in_this_nsys().with_consequence(&consequence));
    };
    let (step, mut numbers) = (format!("{}.{}", task.id(), task.spec.step), Vec::new());
    // A GPU takes one collector, and the first rank to ask becomes it.
    for (pci, number) in offered_gpus(flag, task, session, &mut plan.unmet) {
        if let Some(lock) = try_lock(&task.spec.node, &step, pci) {
            session.gpu_locks.push(lock);
            plan.granted.gpu_metrics.push(pci.into());
            numbers.push(number.to_string());
        }
    }
    if numbers.is_empty() {
        return;
    }
    // As with all flags, the user's own wins, and nsys refuses to get one twice.
    let has_own = |start: &str| {
        own_flags
            .iter()
            .any(|word| flag_of(word).starts_with(start))
    };
    let devices =
        (!has_own("--gpu-metrics-device")).then(|| format!("{flag}={}", numbers.join(",")));
    let frequency = wanted
        .hertz
        .filter(|_| !has_own(FREQUENCY))
        .map(|hertz| format!("{FREQUENCY}={hertz}"));
    plan.flags
        .extend(own_flags.into_iter().chain(devices).chain(frequency));
}

/// Asks nsys which of the task's GPUs it can sample. Returns their addresses and nsys's numbers for
/// them.
fn offered_gpus<'a>(
    flag: &str,
    task: &'a Task,
    session: &Session,
    unmet: &mut Vec<Notice>,
) -> Vec<(&'a str, u32)> {
    let (node, reply) = (&task.spec.node, &task.prepared.reply);
    let view = (
        devices_in_reach(),
        std::env::var_os("CUDA_VISIBLE_DEVICES"),
        is_paused(&reply.leases),
        reply.no_counters.is_some(),
    );
    let listing = match session.ask_cached(&["profile", &format!("{flag}=help")], view, task) {
        Ok(listing) => listing,
        Err(failure) => {
            let cause = format!(
                "no GPU metrics on {node}: when asked for its list of GPUs, {}",
                failure.cause
            );
            unmet.push(Notice::new(Code::NoGpuMetrics, cause, failure.fix));
            return Vec::new();
        }
    };
    let (mut offered, mut refused) = (Vec::new(), Vec::new());
    for pci in &task.prepared.metrics_gpus {
        match number_of(&listing, pci) {
            Some(number) => offered.push((pci.as_str(), number)),
            None => refused.push(pci.as_str()),
        }
    }
    let words = (!refused.is_empty()).then(|| refusal_of(&listing, &refused));
    if let Some(words) = &words {
        let which = if offered.is_empty() {
            ""
        } else {
            " of some GPUs"
        };
        let why = obstacle(words, is_paused(&reply.leases));
        unmet.push(why.with_consequence(&format!("no GPU metrics{which} on {node}")));
        let may_be_privilege =
            matches!(Refusal::of(words), Refusal::Privilege | Refusal::Unspecific);
        let reason = reply.no_counters.iter().filter(|_| may_be_privilege);
        unmet.extend(reason.map(|reason| without_counters(node, reason)));
    }
    // DCGM does not matter to a user who may not read the counters at all.
    if words.as_deref().map(Refusal::of) != Some(Refusal::Privilege) {
        unmet.extend(
            reply
                .no_dcgm
                .iter()
                .map(|reason| without_dcgm_pause(node, reason)),
        );
    }
    offered
}

/// Takes all metrics flags away from an nsys that has failed to start: a trace without metrics is
/// better than none. Returns the warning to print if nsys then starts, which shows that they were
/// the cause.
pub fn give_up(session: &mut Session, manifest: &mut Manifest) -> Option<Notice> {
    let (metrics_flags, other_flags) = split_flags(&session.flags);
    let granted = manifest
        .granted
        .as_mut()
        .filter(|_| !metrics_flags.is_empty())?;
    granted.gpu_metrics.clear();
    session.flags = other_flags;
    let why = obstacle(&session.log().tail(), is_paused(&granted.leases));
    let cause = format!(
        "no GPU metrics on {}: nsys would not start with them; {}",
        manifest.node, why.cause
    );
    Some(Notice { cause, ..why })
}

fn is_paused(leases: &[String]) -> bool {
    leases.iter().any(|lease| lease == "dcgm")
}
