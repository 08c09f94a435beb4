//! Merges the digests of all ranks into the summary. The result does not depend on the order in
//! which the digests arrive.

use super::assess::{Notes, assess};
use super::digest::Digest;
use super::model::{
    Cell, FORMAT_VERSION, Measure, Rank, Row, Slowest, Spread, Summary, Table, Warning,
};
use super::table::{Kind, OTHERS, Stat};
use crate::input::{Capture, Inputs, RankInput};
use std::collections::{BTreeMap, HashMap};

/// The ranks share this many names in each table. A limit is needed because each rank may have
/// names of its own, such as `rank 3 step 9`.
const NAMES_OF_ALL_RANKS: usize = 400_000;
/// Each rank may keep at least this many names in each table, however many ranks there are.
const NAMES_OF_ANY_RANK: usize = 4000;

const NO_DIAGNOSTICS: &str =
    "this SQLite export does not hold the warnings of nsys. Give the .nsys-rep to see them.";

pub struct Merger<'a> {
    inputs: &'a Inputs,
    ranks: Vec<(Rank, Notes)>,
    /// Each row has its cells in the order of their ranks.
    tables: BTreeMap<Kind, HashMap<String, Vec<Cell>>>,
}

/// Keeps the `limit` rows with the largest totals, and sums the others into one more row.
fn keep_largest(rows: &mut Vec<(String, Stat)>, limit: usize) {
    rows.sort_unstable_by(|a, b| b.1.total.cmp(&a.1.total).then_with(|| a.0.cmp(&b.0)));
    let rest = rows.drain(limit..).map(|(_, stat)| stat).sum();
    rows.push((OTHERS.into(), rest));
}

fn add_to(sum: &mut Option<i64>, value: i64) {
    *sum = Some(sum.unwrap_or(0).saturating_add(value));
}

impl<'a> Merger<'a> {
    pub fn new(inputs: &'a Inputs) -> Merger<'a> {
        let rank = |input: &RankInput| {
            let manifest = input.manifest.as_ref();
            Rank {
                label: input.label.clone(),
                job: manifest.map(|own| own.job),
                step: manifest.map(|own| own.step.clone()),
                rank: manifest.map(|own| own.rank),
                node: manifest.map(|own| own.node.clone()),
                ..Rank::default()
            }
        };
        let ranks = inputs
            .ranks
            .iter()
            .map(|input| (rank(input), Notes::default()));
        Merger {
            inputs,
            ranks: ranks.collect(),
            tables: BTreeMap::new(),
        }
    }

    /// Adds one capture to its rank. The figures of a rank with several captures add up.
    pub fn add(&mut self, rank_index: usize, capture: &Capture, digest: Result<Digest, String>) {
        let (rank, notes) = &mut self.ranks[rank_index];
        let digest = match digest {
            Ok(digest) => digest,
            Err(reason) => {
                notes
                    .failures
                    .insert(format!("{}: {reason}", capture.shown()));
                return;
            }
        };
        rank.counted = true;
        rank.files.push(capture.shown());
        rank.node = rank.node.take().or(digest.node);
        if let Some(elapsed) = digest.elapsed {
            add_to(&mut rank.elapsed_ns, elapsed);
        }
        if let Some(busy) = digest.busy {
            add_to(&mut rank.gpu_busy_ns, busy.any);
            for (device, busy) in busy.by_device {
                let sum = rank.gpu_busy_ns_by_device.entry(device).or_default();
                *sum = sum.saturating_add(busy);
            }
        }
        if digest.diagnostics.is_none() && capture.report.is_none() {
            notes.caveats.insert(NO_DIAGNOSTICS.into());
        }
        notes
            .diagnostics
            .extend(digest.diagnostics.into_iter().flatten());
        notes.caveats.extend(digest.caveats);
        notes.other_events.extend(digest.other_events);
        for (kind, rows) in digest.tables {
            self.add_rows(rank_index, kind, rows);
        }
    }

    fn add_rows(&mut self, rank_index: usize, kind: Kind, mut rows: Vec<(String, Stat)>) {
        let limit = (NAMES_OF_ALL_RANKS / self.ranks.len()).max(NAMES_OF_ANY_RANK);
        let (rank, notes) = &mut self.ranks[rank_index];
        notes.recorded.insert(kind);
        if rows.len() > limit {
            keep_largest(&mut rows, limit);
            notes.caveats.insert(format!(
                "{}: beyond a rank's top {limit} names, the rest are summed as {OTHERS}.",
                kind.title()
            ));
        }
        let table = self.tables.entry(kind).or_default();
        for (name, stat) in rows {
            match kind {
                Kind::Mpi => add_to(&mut rank.mpi_ns, stat.total),
                Kind::CpuFunctions => notes.samples = notes.samples.saturating_add(stat.count),
                _ => {}
            }
            let cells = table.entry(name).or_insert_with(|| Vec::with_capacity(1));
            match cells.binary_search_by_key(&rank_index, |cell| cell.rank_index) {
                Ok(at) => cells[at].stat.add(stat),
                Err(at) => cells.insert(at, Cell { rank_index, stat }),
            }
        }
    }

    pub fn finish(mut self) -> Summary {
        let warnings = self.assess_ranks();
        let mut ranks: Vec<Rank> = self.ranks.into_iter().map(|(rank, _)| rank).collect();
        // If any rank has GPU work or MPI calls, a rank without them has spent no time on them.
        let has_gpu_work = ranks.iter().any(|rank| rank.gpu_busy_ns.is_some());
        let has_mpi = ranks.iter().any(|rank| rank.mpi_ns.is_some());
        for rank in ranks.iter_mut().filter(|rank| rank.counted) {
            rank.files.sort();
            rank.gpu_busy_ns = rank.gpu_busy_ns.or(has_gpu_work.then_some(0));
            rank.mpi_ns = rank.mpi_ns.or(has_mpi.then_some(0));
        }
        let counted = ranks.iter().filter(|rank| rank.counted).count();
        let tables = self
            .tables
            .into_iter()
            .map(|(kind, rows)| table(kind, rows, counted));
        let mut summary = Summary {
            format_version: FORMAT_VERSION,
            title: self.inputs.title.clone(),
            ranks,
            absent: self.inputs.absent.clone(),
            warnings,
            slowest: None,
            tables: tables.collect(),
        };
        summary.slowest = slowest(&summary);
        summary
    }

    /// Decides each rank's state. Returns each distinct warning once, in the words of the first
    /// rank that has it.
    fn assess_ranks(&mut self) -> Vec<Warning> {
        let (mut warnings, mut positions) = (Vec::new(), HashMap::new());
        for (index, (rank, notes)) in self.ranks.iter_mut().enumerate() {
            for warning in assess(rank, notes, &self.inputs.ranks[index]) {
                let position = *positions.entry(warning.dedup_key(rank)).or_insert_with(|| {
                    warnings.push(Warning {
                        text: warning.to_string(),
                        rank_indexes: Vec::new(),
                    });
                    warnings.len() - 1
                });
                let indexes = &mut warnings[position].rank_indexes;
                if indexes.last() != Some(&index) {
                    indexes.push(index);
                }
            }
        }
        warnings
    }
}

/// Finds the slowest rank by the first measure that the ranks have.
fn slowest(summary: &Summary) -> Option<Slowest> {
    Measure::ALL.into_iter().find_map(|by| {
        let spread = summary.spread(by)?;
        let label = summary.ranks[spread.max_rank_index].label.clone();
        Some(Slowest { by, label, spread })
    })
}

fn table(kind: Kind, names: HashMap<String, Vec<Cell>>, ranks: usize) -> Table {
    let row = |(name, by_rank): (String, Vec<Cell>)| {
        let all = by_rank.iter().map(|cell| cell.stat).sum();
        let spread = Spread::of(
            by_rank
                .iter()
                .map(|cell| (cell.rank_index, cell.stat.total)),
            ranks,
        )?;
        Some(Row {
            name,
            all,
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
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::{Absent, State};
    use crate::summary::busy::Busy;

    fn merged(ranks: usize, digest: impl Fn(usize) -> Digest) -> Summary {
        let inputs = (0..ranks).map(|rank| RankInput {
            label: rank.to_string(),
            ..RankInput::default()
        });
        let inputs = Inputs {
            title: String::new(),
            ranks: inputs.collect(),
            absent: Vec::new(),
        };
        let mut merger = Merger::new(&inputs);
        for rank in (0..ranks).rev() {
            merger.add(rank, &Capture::default(), Ok(digest(rank)));
        }
        merger.finish()
    }

    #[test]
    fn a_rank_that_never_waits_in_mpi_is_the_slowest() {
        let waits = |rank: usize| {
            (rank < 2).then(|| {
                (
                    Kind::Mpi,
                    vec![("MPI_Wait".into(), Stat::one(9 - rank as i64, 0))],
                )
            })
        };
        let summary = merged(3, |rank| Digest {
            elapsed: Some(10),
            tables: waits(rank).into_iter().collect(),
            ..Digest::default()
        });
        let slowest = summary.slowest.unwrap();
        assert_eq!(
            (slowest.by, &*slowest.label, slowest.spread.max),
            (Measure::OutsideMpi, "2", 10)
        );
    }

    #[test]
    fn a_summary_read_back_from_its_json_is_the_same_summary() {
        let mut summary = merged(2, |rank| {
            let time = 5 + rank as i64;
            let rows = vec![("a \"name\"".into(), Stat::one(time, 64))];
            Digest {
                elapsed: Some(100),
                busy: Some(Busy {
                    any: time,
                    by_device: [(1, time)].into(),
                }),
                tables: [(Kind::CudaMemory, rows.clone()), (Kind::CpuFunctions, rows)].into(),
                ..Digest::default()
            }
        });
        for (number, rank) in (0..).zip(&mut summary.ranks) {
            (rank.rank, rank.label) = (Some(number), format!("7.0/{number}"));
        }
        summary.absent.push(Absent {
            ranks: "7.0/2-3".into(),
            count: 2,
            state: State::NotSelected,
            reason: "not selected.".into(),
        });
        let json = serde_json::to_string(&summary).unwrap();
        let loaded: Summary = serde_json::from_str(&json).unwrap();
        assert_eq!(loaded, summary);
        assert_eq!(loaded.labels(&loaded.warnings[0].rank_indexes), "7.0/0-1");
    }

    #[test]
    fn with_many_ranks_the_smallest_names_of_each_are_summed() {
        let rows = |rank| {
            Vec::from_iter(
                (1..=if rank == 0 { 4002 } else { 1 })
                    .map(|size| (format!("n{size}"), Stat::one(size, 0))),
            )
        };
        let summary = merged(200, |rank| Digest {
            tables: [(Kind::Nvtx, rows(rank))].into(),
            ..Digest::default()
        });
        let total = |name| {
            summary.tables[0]
                .rows
                .iter()
                .find(|row| row.name == name)
                .map(|row| row.all.total)
        };
        assert_eq!(
            ["n4002", "n3", "n2", OTHERS].map(total),
            [Some(4002), Some(3), None, Some(3)]
        );
        assert!(
            summary
                .warnings
                .iter()
                .any(|warning| warning.text.contains("top 4000 names"))
        );
    }
}
