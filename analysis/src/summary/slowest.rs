//! Names the slowest rank for the scripts that read `slowest`.

use super::model::{Measure, Slowest, Spread, Summary};
use crate::findings::FindingKind::{LateRank, SlowIteration, Stuck};

/// Returns the rank that the findings blame, by the first measure in which it leads. If they blame
/// none, it returns the leader of the first measure that the ranks have.
pub fn find(summary: &Summary) -> Option<Slowest> {
    let blaming = summary
        .findings
        .iter()
        .filter(|finding| matches!(finding.kind, LateRank | SlowIteration | Stuck));
    let blamed = blaming
        .filter_map(|finding| finding.rank_index)
        .next()
        .filter(|_| summary.workers.len() > 1);
    let mut spreads = Measure::ALL
        .into_iter()
        .filter_map(|by| Some((by, summary.spread(by)?)));
    let (by, spread) = match blamed {
        None => spreads.next()?,
        Some(index) => spreads
            .find(|(by, spread)| *by != Measure::Elapsed && spread.max_rank_index == index)
            .or_else(|| {
                let (_, max) = summary
                    .values(Measure::Work)
                    .find(|(own, _)| *own == index)?;
                Some((
                    Measure::Work,
                    Spread {
                        max,
                        max_rank_index: index,
                        ..summary.spread(Measure::Work)?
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
