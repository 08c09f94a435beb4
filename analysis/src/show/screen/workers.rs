//! Lays out the time of each worker, and of each GPU.

use super::layout::{Column, sentence, table, wrap};
use crate::digest::model::GpuTime;
use crate::show::metrics;
use crate::summary::Summary;
use crate::summary::model::{Gpu, Worker};
use crate::units::time;
use std::collections::BTreeSet;

/// Returns all indexes below `count`, or `limit` of them: the blamed, and those of the others that
/// have the highest and the lowest values.
fn choose(
    count: usize,
    limit: usize,
    is_blamed: impl Fn(usize) -> bool,
    value: impl Fn(usize) -> i64,
) -> Vec<usize> {
    let mut indexes = Vec::from_iter(0..count);
    if count > limit {
        indexes.sort_by_cached_key(|index| std::cmp::Reverse((is_blamed(*index), value(*index))));
        indexes.drain(limit - limit / 4..count - limit / 4);
        indexes.sort_unstable();
    }
    indexes
}

fn title(what: &str, shown: usize, count: usize) -> String {
    if shown < count {
        format!("{what}, extremes of {count}")
    } else {
        what.into()
    }
}

fn ns(value: i64) -> String {
    time(value as f64)
}

fn name(summary: &Summary, worker: &Worker) -> String {
    let node = summary.ranks[worker.rank_index].node.as_ref();
    let has_several_nodes = summary.ranks.iter().any(|rank| rank.node.as_ref() != node);
    node.filter(|_| has_several_nodes)
        .map_or(worker.name.clone(), |node| {
            format!("{} on {node}", worker.name)
        })
}

fn main_cause_of_idling(gpu: &GpuTime) -> &'static str {
    let causes = [
        (gpu.idle_for_host_ns, "host"),
        (gpu.idle_for_copy_ns, "copy"),
        (gpu.idle_for_mpi_ns, "MPI"),
        (gpu.idle_in_queue_ns, "queue"),
    ];
    causes
        .into_iter()
        .filter(|(ns, _)| *ns > 0)
        .max()
        .map_or("", |(_, cause)| cause)
}

fn gpus(summary: &Summary, limit: usize, width: usize) -> Vec<String> {
    let all = &summary.gpus;
    let chosen = choose(
        all.len(),
        limit,
        |index| summary.is_blamed(all[index].worker_index),
        |index| all[index].time.compute_ns,
    );
    let rows = Vec::from_iter(chosen.into_iter().map(|index| &all[index]));
    let models = BTreeSet::from_iter(all.iter().map(|gpu| gpu.time.model.as_deref()));
    let name = |gpu: &&Gpu| {
        let model = gpu
            .time
            .model
            .as_ref()
            .filter(|_| models.len() > 1)
            .map_or(String::new(), |model| format!(", {model}"));
        format!(
            "{}, GPU {}{model}",
            name(summary, &summary.workers[gpu.worker_index]),
            gpu.time.device
        )
    };
    let part = |title, value: fn(&GpuTime) -> i64| {
        let is_anywhere = all.iter().any(|gpu| value(&gpu.time) > 0);
        Column::new(title, &rows, |gpu| {
            if is_anywhere {
                ns(value(&gpu.time))
            } else {
                String::new()
            }
        })
    };
    let columns = vec![
        part("span", |gpu| gpu.span_ns),
        part("compute", |gpu| gpu.compute_ns),
        part("NCCL", |gpu| gpu.nccl_ns),
        part("overlap", |gpu| gpu.overlap_ns),
        part("copies", |gpu| gpu.copy_ns),
        part("idle", |gpu| gpu.idle_ns),
        Column::new("idle for", &rows, |gpu| {
            main_cause_of_idling(&gpu.time).into()
        })
        .optional(),
    ];
    let what = match Vec::from_iter(&models)[..] {
        [Some(only)] => format!("GPUs ({only})"),
        _ => "GPUs".into(),
    };
    table(
        &title(&what, rows.len(), all.len()),
        &Vec::from_iter(rows.iter().map(name)),
        columns,
        width,
    )
}

fn workers(summary: &Summary, limit: usize, width: usize) -> Vec<String> {
    let all = &summary.workers;
    let chosen = choose(
        all.len(),
        limit,
        |index| summary.is_blamed(index),
        |index| all[index].work_ns.unwrap_or(all[index].span_ns),
    );
    let rows = Vec::from_iter(chosen.into_iter().map(|index| &all[index]));
    let columns = vec![
        Column::new("pid", &rows, |worker| {
            worker.pid.map(|pid| pid.to_string()).unwrap_or_default()
        }),
        Column::new("span", &rows, |worker| {
            Some(worker.span_ns)
                .filter(|span| *span > 0)
                .map(ns)
                .unwrap_or_default()
        }),
        Column::new("work", &rows, |worker| {
            worker.work_ns.map(ns).unwrap_or_default()
        }),
        Column::new("waiting", &rows, |worker| {
            worker.wait_ns.map(ns).unwrap_or_default()
        }),
    ];
    table(
        &title("Workers", rows.len(), all.len()),
        &Vec::from_iter(rows.iter().map(|worker| name(summary, worker))),
        columns,
        width,
    )
}

/// Says how long nsys collected.
pub fn captured(summary: &Summary) -> Option<String> {
    let spread = summary.spread(|_, rank| rank.elapsed_ns)?;
    let [min, max] = [spread.min, spread.max].map(ns);
    Some(if min == max {
        format!("{max} captured")
    } else {
        format!("{min} to {max} captured")
    })
}

/// Each list has at most `limit` rows. A GPU's row stands for its worker, unless MPI's waiting or
/// a worker with no GPU would then go unseen.
pub fn sections(summary: &Summary, limit: usize, width: usize) -> Vec<Vec<String>> {
    let has_mpi = summary.ranks.iter().any(|rank| rank.mpi_ns.is_some());
    let needs_workers = summary.workers.len() > 1
        && (has_mpi
            || summary
                .workers
                .iter()
                .any(|worker| worker.devices.is_empty()));
    let mut sections = Vec::from_iter(needs_workers.then(|| workers(summary, limit, width)));
    sections.extend((!summary.gpus.is_empty()).then(|| gpus(summary, limit, width)));
    let telling = metrics::telling(summary);
    if !telling.is_empty() {
        let figures = Vec::from_iter(
            telling
                .iter()
                .map(|text| sentence(text, usize::MAX).concat()),
        );
        sections.push(wrap(
            ["GPU metrics:"]
                .into_iter()
                .chain(figures.iter().map(String::as_str)),
            "  ",
            width,
        ));
    }
    sections
}
