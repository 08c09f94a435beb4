//! Gives each worker a label that fits a narrow column.

use super::layout::{fit, wrap};
use crate::summary::Summary;

const MAX_LABEL_BYTES: usize = 7;
const MAX_KEY_LINES: usize = 4;

fn are_short(summary: &Summary) -> bool {
    let is_short = |label: &str| {
        label.len() <= MAX_LABEL_BYTES && label.bytes().all(|byte| byte.is_ascii_graphic())
    };
    summary.ranks.iter().all(|rank| is_short(&rank.label))
}

/// Returns the worker's rank, and its pid too if the rank has several workers. If any rank's label
/// is too long, all ranks are shown by a number, which [`key`] explains.
pub fn short(summary: &Summary, worker_index: usize) -> String {
    let worker = &summary.workers[worker_index];
    let rank = match are_short(summary) {
        true => summary.ranks[worker.rank_index].label.clone(),
        false => format!("#{}", worker.rank_index),
    };
    let is_alone = summary
        .workers
        .iter()
        .filter(|other| other.rank_index == worker.rank_index)
        .count()
        == 1;
    match (worker.mpi_rank, worker.pid.unwrap_or(0)) {
        _ if is_alone => rank,
        (Some(mpi_rank), _) => format!("MPI {mpi_rank}"),
        (None, pid) if summary.ranks.len() == 1 => pid.to_string(),
        (None, pid) => format!("{rank}:{pid}"),
    }
}

/// Lists which label each number from [`short`] stands for.
pub fn key(summary: &Summary, width: usize) -> Vec<String> {
    if are_short(summary) || summary.ranks.len() < 2 || summary.workers.len() < 2 {
        return Vec::new();
    }
    let indexes: Vec<usize> = (0..summary.ranks.len()).collect();
    let is_next = |a: &usize, b: &usize| summary.ranks[*a].is_in_step_of(&summary.ranks[*b]);
    let entry = |group: &[usize]| {
        let last = if group.len() > 1 {
            format!("-{}", group[group.len() - 1])
        } else {
            String::new()
        };
        format!(
            "#{}{last} {}",
            group[0],
            fit(&summary.labels(group), width / 2)
        )
    };
    let entries: Vec<String> = indexes.chunk_by(is_next).map(entry).collect();
    let mut lines = wrap(
        ["Key:"]
            .into_iter()
            .chain(entries.iter().map(String::as_str)),
        "  ",
        width,
    );
    if lines.len() > MAX_KEY_LINES {
        lines.truncate(MAX_KEY_LINES - 1);
        lines.push("  and so on: see --html".into());
    }
    lines
}
