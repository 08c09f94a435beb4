//! Decides which workers a timeline shows.

use crate::summary::Summary;
use crate::summary::model::Worker;
use crate::text::rank_list;
use anyhow::{Result, bail, ensure};
use slurm_nsys_job::request::Ranks;
use slurm_nsys_protocol::text::clean;
use std::collections::{BTreeMap, BTreeSet};

/// Without a manifest, a worker goes by its MPI rank, or else by the place of its report.
fn number(worker: &Worker) -> u32 {
    worker
        .rank
        .or(worker.mpi_rank)
        .unwrap_or(worker.rank_index as u32)
}

/// Returns the indexes of the workers of these ranks.
pub fn of_ranks(summary: &Summary, ranks: &Ranks) -> Result<BTreeSet<usize>> {
    let mut by_node = BTreeMap::<_, Vec<u32>>::new();
    for worker in &summary.workers {
        by_node
            .entry(&summary.ranks[worker.rank_index].node)
            .or_default()
            .push(number(worker));
    }
    let wanted = BTreeSet::from_iter(by_node.values().flat_map(|on_node| ranks.select(on_node)));
    ensure!(
        !wanted.is_empty(),
        "--ranks: none of those has events. Choose from {}.",
        rank_list(BTreeSet::from_iter(by_node.into_values().flatten()))
    );
    let indexes = 0..summary.workers.len();
    Ok(indexes
        .filter(|index| wanted.contains(&number(&summary.workers[*index])))
        .collect())
}

/// Keeps the workers that have one of these pids, or all if there is none.
pub fn with_pids(
    summary: &Summary,
    mut workers: BTreeSet<usize>,
    pids: &[u32],
) -> Result<BTreeSet<usize>> {
    let pid_of = |index: &usize| summary.workers[*index].pid;
    let known = BTreeSet::from_iter(workers.iter().filter_map(pid_of));
    if let Some(pid) = pids.iter().find(|pid| !known.contains(pid)) {
        bail!(
            "--pids: no worker has the pid {pid}. Choose from {}.",
            clean(&rank_list(known), 200)
        );
    }
    workers.retain(|index| pids.is_empty() || pid_of(index).is_some_and(|pid| pids.contains(&pid)));
    Ok(workers)
}

/// Returns the workers that the findings name and a typical one, as far as their `slices` fit into
/// the limit. The first that is named and the typical one are kept in any case.
pub fn telling(summary: &Summary, slices: &[u64], limit: u64) -> BTreeSet<usize> {
    let mut order = Vec::from_iter(
        summary
            .findings
            .iter()
            .flat_map(|finding| finding.worker_indexes.iter().copied()),
    );
    let named = BTreeSet::from_iter(order.iter().copied());
    let mut others = Vec::from_iter(
        (0..slices.len()).filter(|index| !named.contains(index) && slices[*index] > 0),
    );
    others.sort_by_key(|index| {
        summary.workers[*index]
            .work_ns
            .unwrap_or(summary.workers[*index].span_ns)
    });
    let surely = order.len().min(1) + others.len().min(1);
    if let Some(typical) = others.get(others.len() / 2) {
        order.insert(surely - 1, *typical);
    }
    let (mut kept, mut total) = (BTreeSet::new(), 0);
    for (place, index) in order.into_iter().enumerate() {
        if (place < surely || total + slices[index] <= limit) && kept.insert(index) {
            total += slices[index];
        }
    }
    kept
}
