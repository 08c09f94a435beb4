//! Adds GPU metrics to the plan, for the GPUs that `prepare` found.

use super::job::Job;
use super::profiler::Profiler;
use super::record::Record;
use crate::control::claim;
use crate::nsys::help::Help;
use crate::nsys::metrics::{devices_flag, last_words, none_in_this_nsys, number_of, obstacle};
use crate::nsys::plan::Plan;
use crate::prepare::gpus::devices_in_reach;
use slurm_nsys_policy::request::GpuMetrics;

pub fn add(wanted: GpuMetrics, job: &Job, help: &Help, profiler: &mut Profiler, plan: &mut Plan) {
    let (gpus, node) = (&job.handoff.metrics_gpus, &job.node);
    if gpus.is_empty() {
        return;
    }
    let Some(flag) = devices_flag(help) else {
        return plan.unmet.push(format!("no GPU metrics on {node}: {}", none_in_this_nsys()));
    };
    let view = (devices_in_reach(), std::env::var_os("CUDA_VISIBLE_DEVICES"), is_paused(&job.handoff.reply.leases));
    let listing = profiler.ask_once(&["profile", &format!("{flag}=help")], view, job).unwrap_or_default();
    let offered: Vec<(&String, u32)> = gpus.iter().filter_map(|pci| Some((pci, number_of(&listing, pci)?))).collect();
    // A line about DCGM has given the likely reason already.
    if offered.len() < gpus.len() && job.handoff.reply.no_dcgm.is_none() {
        let words = last_words(&listing, gpus.len());
        let which = if offered.is_empty() { "" } else { " of some GPUs" };
        plan.unmet.push(format!(
            "no GPU metrics{which} on {node}: {}",
            obstacle(&words, is_paused(&job.handoff.reply.leases))
        ));
    }
    let (step, mut numbers) = (format!("{}.{}", job.id(), job.handoff.step), Vec::new());
    // A GPU takes one collector, and the first rank to ask becomes it.
    for (pci, number) in offered {
        if let Some(claim) = claim(node, &step, pci) {
            profiler.claims.push(claim);
            plan.granted.gpu_metrics.push(pci.clone());
            numbers.push(number.to_string());
        }
    }
    if !numbers.is_empty() {
        plan.flags.push(format!("{flag}={}", numbers.join(",")));
        plan.flags.extend(wanted.hertz.map(|hertz| format!("--gpu-metrics-frequency={hertz}")));
    }
}

/// nsys has failed to start with metrics. A trace without them is better than none.
pub fn give_up(profiler: &mut Profiler, record: &mut Record) {
    let Some(granted) = record.manifest.granted.as_mut().filter(|granted| !granted.gpu_metrics.is_empty()) else {
        return;
    };
    granted.gpu_metrics.clear();
    let why = obstacle(&profiler.last_lines(), is_paused(&granted.leases));
    profiler.flags.retain(|flag| !flag.starts_with("--gpu-metrics-"));
    record.warn_once(format!("no GPU metrics on {}: nsys would not start with them; {why}", record.manifest.node));
}

fn is_paused(leases: &[String]) -> bool {
    leases.iter().any(|lease| lease == "dcgm")
}
