//! The `gpu_idle` finding: GPUs that run no kernel for much of their working span.

use super::model::{Finding, FindingKind};
use super::run::{Run, Subject, quoted, who};
use crate::digest::Kind;
use crate::digest::model::GpuTime;
use crate::statistics::median;
use crate::units::time;

const MIN_SHARE: f64 = 0.2;
/// Launching a kernel takes the host about as long as this.
const SHORT_KERNEL_NS: f64 = 20e3;

/// Returns the time in which a GPU ran no kernel. Time in MPI is left to the other findings.
fn lost(gpu: &GpuTime) -> f64 {
    (gpu.idle_ns - gpu.idle_for_mpi_ns + gpu.copy_ns) as f64
}

fn share(gpu: &GpuTime) -> f64 {
    lost(gpu) / gpu.span_ns as f64
}

fn mean_kernel_ns(subject: &Subject) -> Option<f64> {
    let kernels = subject
        .data
        .rows
        .iter()
        .filter(|(table, ..)| *table == Kind::CudaKernels);
    let (total, count) = kernels.fold((0.0, 0.0), |(total, count), (.., sums)| {
        (
            total + sums.stat.total as f64,
            count + sums.stat.count as f64,
        )
    });
    (count > 0.0).then(|| total / count)
}

/// Returns what the GPU waits for, the next step, and the range in which the host is meanwhile.
fn explain<'a>(subject: &Subject, gpu: &'a GpuTime) -> (String, Option<&'a str>) {
    let copies = gpu.copy_ns + gpu.idle_for_copy_ns;
    if copies >= gpu.idle_for_host_ns.max(gpu.idle_in_queue_ns) {
        return (
            format!(
                "{} goes to copies. Pin the host's memory, and copy on a second stream or less \
                 often.",
                time(copies as f64)
            ),
            None,
        );
    }
    let fewer_launches = "Use larger batches, fused kernels or CUDA graphs.";
    if gpu.idle_in_queue_ns > gpu.idle_for_host_ns {
        return (
            format!(
                "{} lies between kernels that were already launched. {fewer_launches}",
                time(gpu.idle_in_queue_ns as f64)
            ),
            None,
        );
    }
    let range = gpu.idle_range.as_deref();
    let place = range.map_or(String::new(), |range| {
        format!(", which is mostly in {}", quoted(range))
    });
    let next_step = match (mean_kernel_ns(subject), range) {
        (Some(mean), _)
            if mean < SHORT_KERNEL_NS
                && gpu.idle_for_host_ns < 20 * gpu.compute_ns.min(i64::MAX / 20) =>
        {
            format!(
                "A kernel takes only {} on average. {fewer_launches}",
                time(mean)
            )
        }
        (_, Some(_)) => "Shorten that work, or let it run while the GPU computes.".into(),
        (_, None) => "NVTX ranges, CPU samples or --nsys-python show what the host does.".into(),
    };
    (
        format!(
            "{} is waiting for the host{place}. {next_step}",
            time(gpu.idle_for_host_ns as f64)
        ),
        range,
    )
}

/// If a worker `has_been_blamed` already, idle GPUs of single workers are put down to that.
pub fn finding(run: &Run, has_been_blamed: bool) -> Option<Finding> {
    let gpus = run
        .workers
        .iter()
        .flat_map(|subject| subject.data.gpus.iter().map(move |gpu| (subject, gpu)));
    let mut gpus = Vec::from_iter(gpus);
    gpus.sort_by(|a, b| share(b.1).total_cmp(&share(a.1)));
    let (idle, busy) = gpus.split_at(gpus.partition_point(|(_, gpu)| share(gpu) >= MIN_SHARE));
    let is_general = idle.len() > busy.len();
    let (subject, gpu) = *idle.get(if is_general { idle.len() / 2 } else { 0 })?;
    let stands_out = median(busy.iter().map(|(_, gpu)| share(gpu)))
        .is_some_and(|usual| share(gpu) >= usual + MIN_SHARE);
    let (which, blamed) = match gpus.len() {
        1 => ("The GPU".into(), vec![subject]),
        all if is_general => (format!("A typical one of the {all} GPUs"), Vec::new()),
        _ if stands_out && !has_been_blamed => (
            format!("{}: GPU {}", who(&[subject]), gpu.device),
            vec![subject],
        ),
        _ => return None,
    };
    let (cause, range) = explain(subject, gpu);
    let text = format!(
        "{which} runs no kernel for {} of {} ({:.0}%). Of that, {cause}",
        time(lost(gpu)),
        time(gpu.span_ns as f64),
        100.0 * share(gpu)
    );
    Some(Finding {
        range: range.map(Into::into),
        ..Finding::new(FindingKind::GpuIdle, text, Some(lost(gpu))).blaming(&blamed)
    })
}
