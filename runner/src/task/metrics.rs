//! Adds GPU metrics to the plan, for the GPUs that `prepare` found.

use super::job::Job;
use super::profiler::Profiler;
use super::record::Record;
use crate::nsys::help::Help;
use crate::nsys::metrics::{claim, devices_flag, number_of};
use crate::nsys::plan::Plan;
use slurm_nsys_policy::request::GpuMetrics;
use slurm_nsys_policy::text::clean;

pub fn add(wanted: GpuMetrics, job: &Job, help: &Help, profiler: &mut Profiler, plan: &mut Plan) {
    let (gpus, node) = (&job.handoff.metrics_gpus, &job.node);
    if gpus.is_empty() {
        return;
    }
    let Some(flag) = devices_flag(help) else {
        return plan
            .unmet
            .push(format!("no GPU metrics on {node}: this nsys has none. Choose another with --nsys-use."));
    };
    let listing = profiler.ask(&["profile", &format!("{flag}=help")], node).unwrap_or_default();
    let offered: Vec<(&String, u32)> = gpus.iter().filter_map(|pci| Some((pci, number_of(&listing, pci)?))).collect();
    // A line about DCGM has given the likely reason already.
    if offered.len() < gpus.len() && job.handoff.reply.no_dcgm.is_none() {
        let words = clean(listing.lines().map(str::trim).rfind(|line| !line.is_empty()).unwrap_or_default(), 200);
        let which = if offered.is_empty() { "" } else { " of some GPUs" };
        plan.unmet.push(format!(
            "no GPU metrics{which} on {node}: nsys does not offer them (\"{words}\"). Tell your operators."
        ));
    }
    let (step, mut numbers) = (format!("{}.{}", job.id(), job.handoff.step), Vec::new());
    for (pci, number) in offered {
        if let Some(claim) = claim(&step, pci) {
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
    profiler.flags.retain(|flag| !flag.starts_with("--gpu-metrics-"));
    let (node, words) = (&record.manifest.node, profiler.last_words());
    record.warn_once(format!("no GPU metrics on {node}: nsys would not start with them{words}. Tell your operators."));
}
