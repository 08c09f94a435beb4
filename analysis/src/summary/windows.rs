//! Keeps the processes of a rank's captures, and joins those of its windows into one run.

use super::rank_tables::NAMES_OF_ALL_RANKS;
use crate::digest::model::{GpuTime, Rows, Sums, Text, Worker};
use crate::digest::{Kind, OTHERS};
use crate::read::Metric;
use foldhash::HashSet;
use std::collections::{BTreeMap, BTreeSet};

/// Each worker may keep at least this many labels in each table, however many ranks there are.
const LABELS_OF_ANY_WORKER: usize = 500;

/// The processes of one capture, or of all captures of a rank.
#[derive(Default)]
pub struct Window {
    pub start_utc_ns: Option<i64>,
    pub workers: Vec<Worker>,
    pub auxiliaries: Rows,
    pub metrics: Vec<Metric>,
}

/// Sums the rows that share a name, and those beyond the `limit` of their table. Returns the tables
/// that had too many.
fn condense(rows: &mut Rows, limit: usize) -> BTreeSet<Kind> {
    let mut by_name = BTreeMap::<(Kind, Text), Sums>::new();
    for (table, name, sums) in rows.drain(..) {
        by_name.entry((table, name)).or_default().add(sums);
    }
    let mut sorted = Vec::from_iter(
        by_name
            .into_iter()
            .map(|((table, name), sums)| (table, name, sums)),
    );
    sorted.sort_by_key(|(table, _, sums)| (*table, std::cmp::Reverse(sums.stat.total)));
    let mut overflows = BTreeSet::new();
    for table in sorted.chunk_by(|a, b| a.0 == b.0) {
        let (kept, rest) = table.split_at(limit.min(table.len()));
        rows.extend_from_slice(kept);
        if let Some((kind, ..)) = rest.first() {
            let mut others = Sums::default();
            for (.., sums) in rest {
                others.add(*sums);
            }
            rows.push((*kind, OTHERS.into(), others));
            overflows.insert(*kind);
        }
    }
    rows.shrink_to_fit();
    overflows
}

impl Window {
    /// Bounds the memory that the capture takes, as one of so many `ranks`. It shares its names
    /// with the other captures through `known`. Returns a caveat for each table that had too
    /// many.
    pub fn shrink(&mut self, ranks: usize, known: &mut HashSet<Text>) -> Vec<String> {
        let limit =
            (NAMES_OF_ALL_RANKS / (ranks * self.workers.len()).max(1)).max(LABELS_OF_ANY_WORKER);
        let mut share = |name: &mut Text| match known.get(name) {
            Some(known) => *name = known.clone(),
            None => drop(known.insert(name.clone())),
        };
        self.workers
            .iter_mut()
            .flat_map(|worker| &mut worker.timeline.names)
            .for_each(&mut share);
        for worker in &mut self.workers {
            // Only a timeline needs these.
            worker.meetings = Vec::new();
            for (_, name, _) in worker
                .timeline
                .paces
                .iter_mut()
                .flat_map(|pace| &mut pace.parts)
            {
                share(name);
            }
        }
        let mut overflows = BTreeSet::new();
        for rows in self
            .workers
            .iter_mut()
            .map(|worker| &mut worker.rows)
            .chain([&mut self.auxiliaries])
        {
            overflows.extend(condense(rows, limit));
            rows.iter_mut()
                .map(|(_, name, _)| name)
                .for_each(&mut share);
        }
        let caveat = |table: Kind| {
            format!(
                "{}: beyond a worker's top {limit} names, the rest are summed as {OTHERS}.",
                table.title()
            )
        };
        overflows.into_iter().map(caveat).collect()
    }
}

/// The captures of one rank, by the number of their window and their file.
#[derive(Default)]
pub struct Windows(BTreeMap<(u32, String), Window>);

fn add_gpu_time(sum: &mut GpuTime, next: GpuTime) {
    if next.idle_for_host_ns > sum.idle_for_host_ns {
        sum.idle_range = next.idle_range;
    }
    let pairs = [
        (&mut sum.span_ns, next.span_ns),
        (&mut sum.compute_ns, next.compute_ns),
        (&mut sum.nccl_ns, next.nccl_ns),
        (&mut sum.overlap_ns, next.overlap_ns),
        (&mut sum.copy_ns, next.copy_ns),
        (&mut sum.idle_ns, next.idle_ns),
        (&mut sum.idle_for_host_ns, next.idle_for_host_ns),
        (&mut sum.idle_for_mpi_ns, next.idle_for_mpi_ns),
        (&mut sum.idle_for_copy_ns, next.idle_for_copy_ns),
        (&mut sum.idle_in_queue_ns, next.idle_in_queue_ns),
    ];
    for (sum, ns) in pairs {
        *sum = sum.saturating_add(ns);
    }
}

/// Continues a worker with its next window.
fn append(worker: &mut Worker, next: Worker) {
    worker.rows.extend(next.rows);
    condense(&mut worker.rows, usize::MAX);
    for gpu in next.gpus {
        match worker.gpus.iter_mut().find(|own| own.device == gpu.device) {
            Some(own) => add_gpu_time(own, gpu),
            None => worker.gpus.push(gpu),
        }
    }
    worker.ending = next.ending;
    worker.mpi_rank = worker.mpi_rank.or(next.mpi_rank);
    worker.top_kernel = worker.top_kernel.take().or(next.top_kernel);

    let (timeline, next) = (&mut worker.timeline, next.timeline);
    if timeline.rounds.is_empty() {
        *timeline = next;
    } else if timeline.iteration == next.iteration {
        let first_name = timeline.names.len() as u32;
        timeline.names.extend(next.names);
        timeline.steady.add(&next.steady, |name| name + first_name);
        timeline.paces.extend(next.paces);
        timeline.outside = None;
        timeline.has_mpi |= next.has_mpi;
        timeline.has_nccl |= next.has_nccl;
        // Unless the names number them, each window has counted its iterations from 0.
        let after = timeline
            .rounds
            .last()
            .map_or(0, |last| last.number.saturating_add(last.profile.count));
        let offset = next
            .rounds
            .first()
            .map_or(0, |first| after.saturating_sub(first.number));
        for mut round in next.rounds {
            let own = std::mem::take(&mut round.profile);
            round.profile.add(&own, |name| name + first_name);
            (round.number, round.longest.0) = (
                round.number.saturating_add(offset),
                round.longest.0.saturating_add(offset),
            );
            timeline.rounds.push(round);
        }
    }
}

impl Windows {
    pub fn insert(&mut self, key: (u32, String), window: Window) {
        self.0.insert(key, window);
    }

    pub fn workers(&self) -> impl Iterator<Item = &Worker> {
        self.0.values().flat_map(|window| &window.workers)
    }

    /// Returns the rank's workers in the order of their MPI ranks, or else of their pids.
    pub fn join(self) -> Window {
        let (mut whole, mut workers) = (Window::default(), BTreeMap::new());
        let mut metrics = BTreeMap::<(i64, String), (Metric, f64)>::new();
        for window in self.0.into_values() {
            whole.start_utc_ns = whole.start_utc_ns.or(window.start_utc_ns);
            whole.auxiliaries.extend(window.auxiliaries);
            for next in window.workers {
                match workers.get_mut(&next.pid) {
                    Some(worker) => append(worker, next),
                    None => drop(workers.insert(next.pid, next)),
                }
            }
            for next in window.metrics {
                let (metric, count) = metrics
                    .entry((next.gpu, next.name.clone()))
                    .or_insert((next.clone(), 0.0));
                *count += 1.0;
                (metric.mean, metric.max) = (
                    metric.mean + (next.mean - metric.mean) / *count,
                    metric.max.max(next.max),
                );
            }
        }
        condense(&mut whole.auxiliaries, usize::MAX);
        whole.metrics = metrics.into_values().map(|(metric, _)| metric).collect();
        whole.workers = workers.into_values().collect();
        whole.workers.sort_by_key(|worker| worker.mpi_rank);
        whole
    }
}
