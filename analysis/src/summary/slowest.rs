//! Names the slowest rank for the scripts that read `slowest`.

use super::assess::Notes;
use super::model::{Measure, Rank, Slowest, Spread, Summary};
use crate::findings::FindingKind::{LateRank, SlowIteration, Stuck};

/// Returns the rank that the findings blame, by the first measure in which it leads. If they blame
/// none, it returns the leader of the first measure that the ranks have.
pub fn find(summary: &Summary, notes: &[Notes]) -> Option<Slowest> {
    let mut work = vec![None; summary.ranks.len()];
    for worker in &summary.workers {
        work[worker.rank_index] =
            work[worker.rank_index].max(worker.work_ns.or(Some(worker.span_ns)));
    }
    let spread = |by: Measure| {
        let value = |index: usize, rank: &Rank| match by {
            Measure::GpuBusy => rank.gpu_busy_ns.map(|_| notes[index].gpu_ns_without_nccl),
            Measure::OutsideMpi => Some(rank.elapsed_ns?.saturating_sub(rank.mpi_ns?).max(0)),
            Measure::Elapsed => rank.elapsed_ns,
            Measure::Work => work[index],
        };
        Some((by, summary.spread(value)?))
    };
    let blaming = summary
        .findings
        .iter()
        .filter(|finding| matches!(finding.kind, LateRank | SlowIteration | Stuck));
    let blamed = blaming
        .filter_map(|finding| finding.rank_index)
        .next()
        .filter(|_| summary.workers.len() > 1);
    let mut telling = [Measure::GpuBusy, Measure::OutsideMpi]
        .into_iter()
        .filter_map(spread);
    let (by, spread) = match blamed {
        // Elapsed time says least, since ranks that wait for each other all take equally long.
        None => telling.next().or_else(|| spread(Measure::Elapsed))?,
        Some(index) => telling
            .find(|(_, spread)| spread.max_rank_index == index)
            .or_else(|| {
                let (by, all) = spread(Measure::Work)?;
                Some((
                    by,
                    Spread {
                        max: work[index]?,
                        max_rank_index: index,
                        ..all
                    },
                ))
            })?,
    };
    Some(Slowest {
        by,
        label: summary.ranks[spread.max_rank_index].label.clone(),
        stands_out: blamed.is_some(),
        spread,
    })
}
