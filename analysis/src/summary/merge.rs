//! Joins the digests of all ranks into the summary. The order in which they come does not show in
//! it.

use super::digest::{Digest, Kind, OTHERS, Stat};
use super::inputs::{Capture, Found, Input};
use super::model::{
    Cell, FORMAT_VERSION, Measure, Rank, Row, Slowest, Spread, State, Summary, Table, Warning,
};
use super::{empty, warnings};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Even `true` gets some 10 CPU samples, while the shim and the libraries of nsys load.
const SAMPLES_OF_A_START: u64 = 50;

/// In one table. Each rank may have names of its own, such as `rank 3 step 9`.
const NAMES_OF_ALL_RANKS: usize = 400_000;
const NAMES_OF_ANY_RANK: usize = 4000;

/// What a rank's captures say beside their figures.
#[derive(Default)]
struct Notes {
    recorded: BTreeSet<Kind>,
    samples: u64,
    other_events: BTreeSet<String>,
    diagnostics: BTreeSet<String>,
    caveats: BTreeSet<String>,
    failures: BTreeSet<String>,
}

impl Notes {
    fn has_figures(&self) -> bool {
        self.recorded.iter().any(|kind| *kind != Kind::CpuFunctions)
            || self.samples > SAMPLES_OF_A_START
    }
}

pub struct Merger<'a> {
    found: &'a Found,
    ranks: Vec<(Rank, Notes)>,
    tables: BTreeMap<Kind, HashMap<String, Vec<Cell>>>,
}

/// Whether there were more than `most`.
fn keep_largest(rows: &mut Vec<(String, Stat)>, most: usize) -> bool {
    if rows.len() <= most {
        return false;
    }
    rows.sort_unstable_by(|a, b| b.1.total.cmp(&a.1.total).then_with(|| a.0.cmp(&b.0)));
    let mut rest = Stat::default();
    rows.drain(most..).for_each(|(_, stat)| rest.add(stat));
    rows.push((OTHERS.into(), rest));
    true
}

fn add_to(sum: &mut Option<i64>, value: Option<i64>) {
    if let Some(value) = value {
        *sum = Some(sum.unwrap_or(0).saturating_add(value));
    }
}

impl<'a> Merger<'a> {
    pub fn new(found: &'a Found) -> Merger<'a> {
        let rank = |input: &Input| {
            let manifest = input.manifest.as_ref();
            Rank {
                label: input.label.clone(),
                prefix: input.prefix.clone(),
                job: manifest.map(|own| own.job),
                step: manifest.map(|own| own.step.clone()),
                rank: manifest.map(|own| own.rank),
                node: manifest.map(|own| own.node.clone()),
                ..Rank::default()
            }
        };
        let ranks = found
            .ranks
            .iter()
            .map(|input| (rank(input), Notes::default()))
            .collect();
        Merger {
            found,
            ranks,
            tables: BTreeMap::new(),
        }
    }

    /// A rank's windows add up.
    pub fn add(&mut self, rank_index: usize, capture: &Capture, digest: Result<Digest, String>) {
        let (rank, notes) = &mut self.ranks[rank_index];
        let digest = match digest {
            Ok(digest) => digest,
            Err(reason) => {
                return notes
                    .failures
                    .extend([format!("{}: {reason}", capture.shown())]);
            }
        };
        rank.counted = true;
        rank.files.push(capture.shown());
        rank.node = rank.node.take().or(digest.node);
        add_to(&mut rank.elapsed_ns, digest.elapsed);
        add_to(
            &mut rank.gpu_busy_ns,
            digest.busy.as_ref().map(|busy| busy.any),
        );
        for (device, busy) in digest.busy.into_iter().flat_map(|busy| busy.by_device) {
            let sum = rank.gpu_busy_ns_by_device.entry(device).or_default();
            *sum = sum.saturating_add(busy);
        }
        if digest.diagnostics.is_none() && capture.report.is_none() {
            let note = "this SQLite export does not hold the warnings of nsys. Give the .nsys-rep to \
                 see them.";
            notes.caveats.insert(note.into());
        }
        notes
            .diagnostics
            .extend(digest.diagnostics.into_iter().flatten());
        notes.caveats.extend(digest.caveats);
        notes.other_events.extend(digest.other_events);
        for (kind, mut rows) in digest.tables {
            notes.recorded.insert(kind);
            let most = (NAMES_OF_ALL_RANKS / self.found.ranks.len()).max(NAMES_OF_ANY_RANK);
            notes.caveats.extend(keep_largest(&mut rows, most).then(|| {
                format!(
                    "{}: beyond a rank's top {most} names, the rest are summed as {OTHERS}.",
                    kind.title()
                )
            }));
            let table = self.tables.entry(kind).or_default();
            for (name, stat) in rows {
                add_to(&mut rank.mpi_ns, (kind == Kind::Mpi).then_some(stat.total));
                notes.samples = notes.samples.saturating_add(if kind == Kind::CpuFunctions {
                    stat.count
                } else {
                    0
                });
                let cells = table.entry(name).or_insert_with(|| Vec::with_capacity(1));
                match cells.binary_search_by_key(&rank_index, |cell| cell.rank_index) {
                    Ok(at) => cells[at].stat.add(stat),
                    Err(at) => cells.insert(at, Cell { rank_index, stat }),
                }
            }
        }
    }

    pub fn finish(self) -> Summary {
        let (mut ranks, mut warnings, mut gists) =
            (Vec::new(), Vec::<Warning>::new(), HashMap::new());
        let has_gpu_work = self
            .ranks
            .iter()
            .any(|(rank, _)| rank.gpu_busy_ns.is_some());
        let has_mpi = self.ranks.iter().any(|(rank, _)| rank.mpi_ns.is_some());
        for (index, ((mut rank, notes), input)) in
            self.ranks.into_iter().zip(&self.found.ranks).enumerate()
        {
            for text in judge(&mut rank, notes, input) {
                let at = *gists
                    .entry(warnings::gist(&text, &rank))
                    .or_insert_with(|| {
                        warnings.push(Warning {
                            text,
                            rank_indexes: Vec::new(),
                        });
                        warnings.len() - 1
                    });
                warnings[at].rank_indexes.push(index);
                warnings[at].rank_indexes.dedup();
            }
            add_to(
                &mut rank.gpu_busy_ns,
                (has_gpu_work && rank.counted).then_some(0),
            );
            add_to(&mut rank.mpi_ns, (has_mpi && rank.counted).then_some(0));
            ranks.push(rank);
        }
        let (title, absent) = (self.found.title.clone(), self.found.absent.clone());
        let mut summary = Summary {
            format_version: FORMAT_VERSION,
            title,
            ranks,
            absent,
            warnings,
            slowest: None,
            tables: Vec::new(),
        };
        let counted = summary.counted();
        summary.tables = self
            .tables
            .into_iter()
            .map(|(kind, rows)| table(kind, rows, counted))
            .collect();
        summary.slowest = Measure::ALL.into_iter().find_map(|by| {
            let spread = summary.spread(by)?;
            Some(Slowest {
                by,
                label: summary.ranks[spread.max_rank_index].label.clone(),
                spread,
            })
        });
        summary
    }
}

/// Settles the rank's state, and gives its warnings in plain words.
fn judge(rank: &mut Rank, notes: Notes, input: &Input) -> Vec<String> {
    let has_figures = notes.has_figures();
    let mut plain = input
        .manifest
        .as_ref()
        .map_or(Vec::new(), |manifest| manifest.warnings.clone());
    rank.warnings = plain
        .iter()
        .chain(&notes.diagnostics)
        .chain(&notes.caveats)
        .cloned()
        .collect();
    if let Some(manifest) = input
        .manifest
        .as_ref()
        .filter(|_| rank.counted && notes.failures.is_empty())
    {
        plain = manifest
            .notices_once_converted()
            .into_iter()
            .map(String::from)
            .collect();
    }
    rank.files.sort();
    plain.extend(
        notes
            .diagnostics
            .iter()
            .filter_map(|text| warnings::in_plain_words(text, &notes.recorded)),
    );
    plain.extend(notes.caveats);
    let granted = input
        .manifest
        .as_ref()
        .and_then(|manifest| manifest.granted.as_ref());
    let lacks_cuda = !notes.recorded.iter().any(|kind| kind.is_cuda());
    if rank.counted
        && lacks_cuda
        && granted.is_some_and(|granted| granted.trace.iter().any(|api| api == "cuda"))
    {
        plain.push(warnings::NO_CUDA.into());
    }
    if !has_figures && !notes.other_events.is_empty() {
        let tables = Vec::from_iter(notes.other_events.iter().cloned()).join(", ");
        plain.push(format!(
            "the report has only events that are not summarised ({tables}). Open it in \
                 Nsight Systems."
        ));
    }
    let failures = Vec::from_iter(notes.failures).join(" ");
    let is_raw_only = || {
        input
            .captures
            .iter()
            .all(|capture| capture.to_convert().is_some())
    };
    (rank.state, rank.reason) = match &input.trouble {
        _ if !failures.is_empty() && !rank.counted && is_raw_only() => {
            (State::NoReport, Some(failures))
        }
        _ if !failures.is_empty() => (State::Unreadable, Some(failures)),
        Some(trouble) if rank.counted => (State::Unreadable, Some(trouble.clone())),
        _ if !rank.counted => (State::NoReport, input.trouble.clone()),
        _ if !has_figures && notes.other_events.is_empty() => (
            State::Empty,
            Some(empty::cause(input.manifest.as_ref(), &plain)),
        ),
        _ => (State::Report, None),
    };
    plain.retain(|warning| {
        rank.reason
            .as_ref()
            .is_none_or(|reason| !warning.ends_with(reason))
    });
    plain
}

fn table(kind: Kind, names: HashMap<String, Vec<Cell>>, ranks: usize) -> Table {
    let row = |(name, by_rank): (String, Vec<Cell>)| {
        let mut all = Stat::default();
        by_rank.iter().for_each(|cell| all.add(cell.stat));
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
        title: kind.title(),
        unit: kind.unit(),
        rows,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(ranks: usize, digest: impl Fn(usize) -> Digest) -> Summary {
        let inputs = (0..ranks).map(|rank| Input {
            label: rank.to_string(),
            ..Input::default()
        });
        let found = Found {
            title: String::new(),
            ranks: inputs.collect(),
            absent: Vec::new(),
        };
        let mut merger = Merger::new(&found);
        (0..ranks)
            .rev()
            .for_each(|rank| merger.add(rank, &Capture::default(), Ok(digest(rank))));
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
