//! Builds `tables`, the sums by rank and raw name that scripts read.

use super::model::{Cell, Rank, Row, Spread, Table};
use crate::digest::{Kind, OTHERS, Stat};
use crate::input::Inputs;
use foldhash::{HashMap, HashSet};
use std::collections::BTreeMap;

/// The ranks share this many names in each table. A limit is needed because each rank may have
/// names of its own, such as `rank 3 step 9`.
pub const NAMES_OF_ALL_RANKS: usize = 400_000;
/// Each rank may keep at least this many names in each table, however many ranks there are.
const NAMES_OF_ANY_RANK: usize = 4000;

pub struct RankTables {
    limit: usize,
    /// Each row has its cells in the order of their ranks.
    tables: BTreeMap<Kind, HashMap<String, Vec<Cell>>>,
}

impl RankTables {
    pub fn new(ranks: usize) -> RankTables {
        RankTables {
            limit: (NAMES_OF_ALL_RANKS / ranks.max(1)).max(NAMES_OF_ANY_RANK),
            tables: BTreeMap::new(),
        }
    }

    /// Adds the rows of one capture. Returns a caveat if there were too many.
    pub fn add(
        &mut self,
        rank_index: usize,
        kind: Kind,
        mut rows: Vec<(String, Stat)>,
    ) -> Option<String> {
        let (limit, is_over) = (self.limit, rows.len() > self.limit);
        if is_over {
            rows.sort_unstable_by(|a, b| b.1.total.cmp(&a.1.total).then_with(|| a.0.cmp(&b.0)));
            let rest = rows.drain(limit..).map(|(_, stat)| stat).sum();
            rows.push((OTHERS.into(), rest));
        }
        let table = self.tables.entry(kind).or_default();
        for (name, stat) in rows {
            let cells = table.entry(name).or_insert_with(|| Vec::with_capacity(1));
            match cells.binary_search_by_key(&rank_index, |cell| cell.rank_index) {
                Ok(at) => cells[at].stat.add(stat),
                Err(at) => cells.insert(at, Cell { rank_index, stat }),
            }
        }
        is_over.then(|| {
            format!(
                "{}: beyond a rank's top {limit} names, the rest are summed as {OTHERS}.",
                kind.title()
            )
        })
    }

    pub fn finish(self, ranks: &[Rank], inputs: &Inputs) -> Vec<Table> {
        let table = |(kind, names): (Kind, HashMap<String, Vec<Cell>>)| {
            // A step that has no such events at all does not pull the means down.
            let runs = HashSet::from_iter(
                names
                    .values()
                    .flatten()
                    .map(|cell| inputs.ranks[cell.rank_index].run),
            );
            let counted = ranks
                .iter()
                .zip(&inputs.ranks)
                .filter(|(rank, input)| rank.counted && runs.contains(&input.run))
                .count();
            let row = |(name, by_rank): (String, Vec<Cell>)| {
                let totals = || {
                    by_rank
                        .iter()
                        .map(|cell| (cell.rank_index, cell.stat.total))
                };
                let spread =
                    Spread::of(totals().filter(|(index, _)| ranks[*index].counted), counted)
                        .or_else(|| Spread::of(totals(), 0))?;
                Some(Row {
                    name,
                    all: by_rank.iter().map(|cell| cell.stat).sum(),
                    spread,
                    by_rank,
                })
            };
            let mut rows: Vec<Row> = names.into_iter().filter_map(row).collect();
            rows.sort_unstable_by(|a, b| {
                b.all
                    .total
                    .cmp(&a.all.total)
                    .then_with(|| a.name.cmp(&b.name))
            });
            Table {
                id: kind,
                title: kind.title().into(),
                unit: kind.unit(),
                rows,
            }
        };
        self.tables.into_iter().map(table).collect()
    }
}
