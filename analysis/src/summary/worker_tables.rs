//! Builds `worker_tables`, the sums by worker and folded name that people read.

use super::model::{Spread, WorkerCell, WorkerRow, WorkerTable};
use super::windows::Window;
use crate::digest::Kind;
use crate::digest::model::{Sums, Text};
use crate::kernel_names::shorten;
use std::collections::{BTreeMap, BTreeSet};

/// The sums of each worker by its index, for each name and whether it is of auxiliary processes.
type Cells<'a> = BTreeMap<(&'a Text, bool), Vec<(usize, Sums)>>;

pub struct Processes<'a> {
    pub ranks: &'a [Window],
    /// The number of each worker's run.
    pub runs: &'a [usize],
}

fn row(
    table: Kind,
    (name, is_auxiliary): (&Text, bool),
    cells: &[(usize, Sums)],
    workers: usize,
) -> Option<WorkerRow> {
    let mut all = Sums::default();
    for (_, sums) in cells {
        all.add(*sums);
    }
    let spread = Spread::of(
        cells.iter().map(|(index, sums)| (*index, sums.stat.total)),
        workers,
    )?;
    let cell = |(index, sums): &(usize, Sums)| WorkerCell {
        worker_index: *index,
        count: sums.stat.count,
        total: sums.stat.total,
    };
    let short_name = match table {
        Kind::CudaMemory => name
            .trim_start_matches("[CUDA ")
            .trim_start_matches("memcpy ")
            .trim_end_matches(']'),
        _ => name,
    };
    Some(WorkerRow {
        name: name.to_string(),
        short_name: short_name.into(),
        is_auxiliary,
        all: all.stat,
        own_ns: (table == Kind::Nvtx).then_some(all.own_ns),
        gpu_ns: (table == Kind::Nvtx).then_some(all.gpu_ns),
        min: spread.min,
        mean: spread.mean,
        max: spread.max,
        max_worker_index: spread.max_rank_index,
        by_worker: cells.iter().map(cell).collect(),
    })
}

pub fn build(processes: &Processes) -> Vec<WorkerTable> {
    let mut tables = BTreeMap::<Kind, Cells>::new();
    let mut first = 0;
    for rank in processes
        .ranks
        .iter()
        .filter(|rank| !rank.workers.is_empty())
    {
        let of_workers = (first..)
            .zip(&rank.workers)
            .map(|(index, worker)| (index, &worker.rows, false));
        for (index, rows, is_auxiliary) in of_workers.chain([(first, &rank.auxiliaries, true)]) {
            for (table, name, sums) in rows {
                tables
                    .entry(*table)
                    .or_default()
                    .entry((name, is_auxiliary))
                    .or_default()
                    .push((index, *sums));
            }
        }
        first += rank.workers.len();
    }
    let mut sizes = BTreeMap::<usize, usize>::new();
    for run in processes.runs {
        *sizes.entry(*run).or_default() += 1;
    }
    let table = |(id, names): (Kind, Cells)| {
        // A worker that lacks a name counts as 0, but only if another of its run has that name.
        let rows = names.iter().filter_map(|(key, cells)| {
            let runs = BTreeSet::from_iter(cells.iter().map(|(index, _)| processes.runs[*index]));
            row(
                id,
                *key,
                cells,
                if key.1 {
                    0
                } else {
                    runs.iter().map(|run| sizes[run]).sum()
                },
            )
        });
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_key(|row| std::cmp::Reverse(row.all.total));
        if id == Kind::CudaKernels {
            let short_names = shorten(&Vec::from_iter(rows.iter().map(|row| &*row.name)));
            for (row, short_name) in rows.iter_mut().zip(short_names) {
                row.short_name = short_name;
            }
        }
        for row in rows.iter_mut().filter(|row| row.is_auxiliary) {
            row.short_name += " (auxiliary processes)";
        }
        WorkerTable {
            id,
            title: id.title().into(),
            unit: id.unit(),
            rows,
        }
    };
    tables.into_iter().map(table).collect()
}
