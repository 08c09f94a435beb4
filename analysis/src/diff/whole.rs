//! Takes a whole run as one sample, for a comparison of runs that lack iterations.

use crate::digest::Kind;
use crate::digest::model::PartKind;
use crate::kernel_names::is_nccl_kernel;
use crate::statistics::Figure;
use crate::summary::Summary;
use crate::summary::model::{Pace, Part};

/// The time of each worker or rank that has any, with its index.
type Cells = Vec<(usize, f64)>;

/// Makes one sample of a value. Its spread is that between the workers.
fn sample(ns: f64, spread_ns: f64) -> Figure {
    Figure {
        spread_ns,
        ..Figure::of(&[ns])
    }
}

fn part(kind: PartKind, name: &str, cells: Cells, count: usize) -> Option<Part> {
    let (most_worker_index, most) = *cells.iter().rev().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let mut values = Vec::from_iter(cells.iter().map(|(_, ns)| *ns));
    values.resize(count.max(values.len()), 0.0);
    let all = Figure::of(&values);
    Some(Part {
        kind,
        name: name.into(),
        average: sample(all.mean_ns, all.spread_ns),
        most: sample(most, all.spread_ns),
        most_worker_index,
    })
}

/// NCCL's kernels are left out, since they are waiting.
fn kind_of(table: Kind, name: &str) -> Option<PartKind> {
    match table {
        Kind::CudaKernels if !is_nccl_kernel(name) => Some(PartKind::Kernel),
        Kind::CudaMemory => Some(PartKind::Copy),
        Kind::Nvtx => Some(PartKind::Range),
        _ => None,
    }
}

fn pace(times: impl Iterator<Item = i64>, parts: Vec<Part>) -> Option<Pace> {
    let times = Vec::from_iter(times.filter(|ns| *ns > 0).map(|ns| ns as f64));
    let longest = times.iter().copied().reduce(f64::max)?;
    let time = sample(longest, Figure::of(&times).spread_ns);
    Some(Pace {
        name: String::new(),
        iterations: 0,
        time,
        parts,
    })
}

/// Describes the longest working span of a worker, or returns `None` if there is none.
pub fn by_span(summary: &Summary) -> Option<Pace> {
    let (workers, mut parts) = (&summary.workers, Vec::new());
    for table in &summary.worker_tables {
        for row in table.rows.iter().filter(|row| !row.is_auxiliary) {
            // A range's own time is known only for all workers together.
            let own_share = row.weight() / row.all.total.max(1) as f64;
            let cells = row
                .by_worker
                .iter()
                .map(|cell| (cell.worker_index, cell.total as f64 * own_share));
            let kind = kind_of(table.id, &row.name);
            parts.extend(
                kind.and_then(|kind| part(kind, &row.name, cells.collect(), workers.len())),
            );
        }
    }
    let waits = workers
        .iter()
        .enumerate()
        .filter_map(|(index, own)| Some((index, own.wait_ns? as f64)));
    parts.extend(part(PartKind::Waiting, "", waits.collect(), 0));
    let idle = summary
        .gpus
        .iter()
        .map(|gpu| (gpu.worker_index, gpu.time.idle_ns as f64));
    parts.extend(part(PartKind::Idle, "", idle.collect(), 0));
    pace(workers.iter().map(|worker| worker.span_ns), parts)
}

/// Describes the longest capture of a rank. This needs only what every release has put into its JSON.
pub fn by_capture(summary: &Summary) -> Option<Pace> {
    let mut parts = Vec::new();
    for table in &summary.tables {
        for row in &table.rows {
            let cells = row
                .by_rank
                .iter()
                .map(|cell| (cell.rank_index, cell.stat.total as f64));
            let kind = kind_of(table.id, &row.name);
            parts.extend(
                kind.and_then(|kind| part(kind, &row.name, cells.collect(), summary.counted())),
            );
        }
    }
    let counted = || {
        summary
            .ranks
            .iter()
            .enumerate()
            .filter(|(_, rank)| rank.counted)
    };
    let waits = counted().filter_map(|(index, rank)| Some((index, rank.mpi_ns? as f64)));
    parts.extend(part(PartKind::Waiting, "", waits.collect(), 0));
    pace(counted().filter_map(|(_, rank)| rank.elapsed_ns), parts)
}
