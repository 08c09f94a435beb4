//! Tells the workers of a capture from its launchers, data loaders and other auxiliaries.

use super::census::Process;
use super::marker::Marker;
use super::names::{LabelId, Names};
use std::cmp::Reverse;

/// A process that only touches a GPU has less than this share of the busiest one's kernel time.
const MIN_SHARE_OF_KERNEL_TIME: f64 = 0.01;
/// Even `true` gets about 10 CPU samples, while the shim and the libraries of nsys load.
pub const MAX_START_UP_SAMPLES: u64 = 50;

/// Returns the label of the range in which the process spent most time, with that time.
fn largest_range(process: &Process, names: &Names) -> Option<(i64, LabelId)> {
    let ranges = process
        .series
        .iter()
        .filter(|((_, label), _)| names.label(*label).role.is_range());
    ranges
        .map(|((_, label), series)| (series.total, *label))
        .max()
}

/// Returns the label of the range that the workers have, and their auxiliaries lack. It is taken
/// from the process that is most surely a worker.
fn range_of_workers(candidates: &[(&Process, Option<&Marker>)], names: &Names) -> Option<LabelId> {
    let time = |process: &Process| largest_range(process, names).map_or(0, |(time, _)| time);
    let most = candidates.iter().map(|(process, _)| time(process)).max()?;
    // A parent is older than the data loaders that it forks, so it usually has the lower pid.
    let (process, marker) = candidates.iter().max_by_key(|(process, marker)| {
        (
            marker.map(|marker| marker.has_telling_name),
            time(process) >= most / 2,
            Reverse(process.pid),
        )
    })?;
    marker
        .map(|marker| marker.label)
        .or(largest_range(process, names).map(|(_, label)| label))
}

/// Tells for each process whether it is a worker. If there are processes, at least one is.
///
/// A worker runs kernels or calls MPI, or has the same main range as the others. Without any of
/// these, it uses the CPU, or at least does more than wait for its children.
pub fn find(processes: &[Process], markers: &[Option<Marker>], names: &Names) -> Vec<bool> {
    let most_kernel_ns = processes
        .iter()
        .map(|process| process.kernel_ns)
        .max()
        .unwrap_or(0);
    let is_certain = |process: &Process| {
        let computes = process.kernels > 0
            && process.kernel_ns as f64 >= most_kernel_ns as f64 * MIN_SHARE_OF_KERNEL_TIME;
        computes || process.nccl_kernels > 0 || process.mpi_calls > 0
    };
    let has_certain = processes.iter().any(is_certain);
    let candidates = processes.iter().zip(markers.iter().map(Option::as_ref));
    let candidates =
        Vec::from_iter(candidates.filter(|(process, _)| is_certain(process) || !has_certain));
    let range = range_of_workers(&candidates, names);
    let most_samples = processes
        .iter()
        .map(|process| process.samples)
        .max()
        .unwrap_or(0);
    let most_os_ns = processes
        .iter()
        .map(|process| process.other_os_ns)
        .max()
        .unwrap_or(0);
    let busiest = processes
        .iter()
        .max_by_key(|process| process.events)
        .map(|process| process.pid);
    let rules: [&dyn Fn(&Process) -> bool; 5] = [
        &|process| {
            is_certain(process)
                || process
                    .series
                    .keys()
                    .any(|(_, label)| Some(*label) == range)
        },
        &|process| process.launches > 0 || !process.devices.is_empty(),
        &|process| process.samples > MAX_START_UP_SAMPLES.max(most_samples / 4),
        &|process| process.other_os_ns > process.child_wait_ns.max(most_os_ns / 4),
        &|process| Some(process.pid) == busiest,
    ];
    let mut verdicts = rules
        .iter()
        .map(|rule| Vec::from_iter(processes.iter().map(rule)));
    verdicts
        .find(|verdict| verdict.contains(&true))
        .unwrap_or_default()
}
