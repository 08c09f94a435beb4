//! Merges the digests of all ranks into the summary. The result does not depend on the order in
//! which the digests arrive.

use super::assess::{Notes, assess};
use super::model::{FORMAT_VERSION, Gpu, GpuMetric, Rank, Summary, Warning};
use super::rank_tables::RankTables;
use super::windows::{Window, Windows};
use super::worker_tables::{self, Processes};
use super::{ncu, pace, problems, runs, slowest};
use crate::digest::model::{GpuTime, Text};
use crate::digest::{Digest, Kind};
use crate::input::{Capture, Inputs, RankInput, State};
use foldhash::HashSet;
use slurm_nsys_node::nsys::masking::masked;
use std::collections::{BTreeMap, HashMap};

const MAX_FINDINGS: usize = 5;
const NO_DIAGNOSTICS: &str =
    "this SQLite export does not hold the warnings of nsys. Give the .nsys-rep to see them.";

pub struct Merger<'a> {
    inputs: &'a Inputs,
    ranks: Vec<(Rank, Notes)>,
    tables: RankTables,
    windows: Vec<Windows>,
    /// Each name of a worker's rows and profiles is stored once for all workers.
    names: HashSet<Text>,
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
        Merger {
            inputs,
            ranks: inputs
                .ranks
                .iter()
                .map(|input| (rank(input), Notes::default()))
                .collect(),
            tables: RankTables::new(inputs.ranks.len()),
            windows: inputs.ranks.iter().map(|_| Windows::default()).collect(),
            names: HashSet::default(),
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
            notes.gpu_ns_without_nccl = notes.gpu_ns_without_nccl.saturating_add(busy.without_nccl);
            for (device, busy) in busy.by_device {
                let sum = rank.gpu_busy_ns_by_device.entry(device).or_default();
                *sum = sum.saturating_add(busy);
            }
        }
        if digest.diagnostics.is_none() && capture.report.is_none() {
            notes.raw_caveats.insert(NO_DIAGNOSTICS.into());
        }
        notes
            .diagnostics
            .extend(digest.diagnostics.into_iter().flatten());
        notes.caveats.extend(digest.caveats);
        notes.raw_caveats.extend(digest.raw_caveats);
        notes.other_events.extend(digest.other_events);
        notes.recorded.extend(digest.recorded);
        notes.samples += digest.samples;
        notes.launches_without_kernels += digest.launches_without_kernels;
        notes.has_all_kernels |= digest.has_all_kernels;
        for (kind, rows) in digest.tables {
            for (_, stat) in rows.iter().filter(|_| kind == Kind::Mpi) {
                add_to(&mut rank.mpi_ns, stat.total);
            }
            notes
                .raw_caveats
                .extend(self.tables.add(rank_index, kind, rows));
        }
        let mut window = Window {
            start_utc_ns: digest.start_utc_ns,
            workers: digest.workers,
            auxiliaries: digest.auxiliaries,
            metrics: digest.metrics,
        };
        notes
            .caveats
            .extend(window.shrink(self.inputs.ranks.len(), &mut self.names));
        self.windows[rank_index].insert((capture.window, capture.shown()), window);
    }

    pub fn has_iterations(&self) -> bool {
        self.windows
            .iter()
            .flat_map(Windows::workers)
            .any(|worker| worker.timeline.iteration.is_some())
    }

    /// Finds the runs in which a worker has the range that most take for an iteration, but has not
    /// taken it. Returns that range for each.
    pub fn disputed_iterations(&self) -> BTreeMap<usize, String> {
        let mut by_run = BTreeMap::<usize, Vec<_>>::new();
        for (input, windows) in self.inputs.ranks.iter().zip(&self.windows) {
            by_run
                .entry(input.run)
                .or_default()
                .extend(windows.workers());
        }
        let disputed = by_run.into_iter().filter_map(|(run, workers)| {
            let mut votes = BTreeMap::<&Text, usize>::new();
            for name in workers
                .iter()
                .filter_map(|worker| worker.timeline.iteration.as_ref())
            {
                *votes.entry(name).or_default() += 1;
            }
            let (name, _) = votes.into_iter().max_by_key(|(_, votes)| *votes)?;
            let mut others = workers
                .iter()
                .filter(|worker| worker.timeline.iteration.as_ref() != Some(name));
            others
                .any(|worker| worker.rows.iter().any(|(_, own, _)| own == name))
                .then(|| (run, name.to_string()))
        });
        disputed.collect()
    }

    pub fn finish(mut self) -> Summary {
        let warnings = self.assess_ranks();
        let (mut ranks, notes): (Vec<Rank>, Vec<Notes>) = self.ranks.into_iter().unzip();
        count_ranks(&mut ranks, self.inputs);
        let mut summary = Summary {
            format_version: FORMAT_VERSION,
            title: self.inputs.title.clone(),
            tables: self.tables.finish(&ranks, self.inputs),
            ranks,
            absent: self.inputs.absent.clone(),
            runs: self.inputs.runs(),
            ..Summary::default()
        };
        let mut processes = Vec::new();
        for (rank_index, windows) in self.windows.into_iter().enumerate() {
            let mut whole = windows.join();
            let metrics = whole
                .metrics
                .drain(..)
                .map(|metric| GpuMetric { rank_index, metric });
            summary.gpu_metrics.extend(metrics);
            if !summary.ranks[rank_index].counted {
                whole = Window::default();
            }
            processes.push(whole);
        }
        let runs = runs::judge(&mut summary, self.inputs, &processes);
        let workers = Vec::from_iter(processes.iter().flat_map(|rank| &rank.workers));
        for (worker_index, (worker, data)) in summary.workers.iter().zip(&workers).enumerate() {
            let gpu = |time: &GpuTime| Gpu {
                rank_index: worker.rank_index,
                worker_index,
                pid: worker.pid,
                time: time.clone(),
            };
            summary.gpus.extend(data.gpus.iter().map(gpu));
        }
        summary.worker_tables = worker_tables::build(&Processes {
            ranks: &processes,
            runs: &runs,
        });
        summary.ncu = ncu::suggest(&summary, &workers, self.inputs);
        summary.pace = pace::merge(&workers);
        problems::add(&mut summary, self.inputs, &notes);
        summary.warnings.extend(warnings);
        summary.findings.sort_by_key(|finding| finding.urgency());
        summary.findings.truncate(MAX_FINDINGS);
        for warning in &mut summary.warnings {
            warning.is_finding &= summary
                .findings
                .iter()
                .any(|finding| finding.text.contains(&warning.text));
        }
        mask_secrets(&mut summary);
        summary.slowest = slowest::find(&summary, &notes);
        summary
    }

    /// Decides each rank's state. Returns each distinct warning once, in the words of the first
    /// rank that has it, and the gravest first.
    fn assess_ranks(&mut self) -> Vec<Warning> {
        let (mut warnings, mut positions) = (Vec::new(), HashMap::new());
        for (index, (rank, notes)) in self.ranks.iter_mut().enumerate() {
            for warning in assess(rank, notes, &self.inputs.ranks[index]) {
                let position = *positions.entry(warning.dedup_key(rank)).or_insert_with(|| {
                    let text = warning.to_string();
                    warnings.push((
                        warning.gravity(),
                        Warning {
                            text,
                            rank_indexes: Vec::new(),
                            is_finding: false,
                        },
                    ));
                    warnings.len() - 1
                });
                let indexes = &mut warnings[position].1.rank_indexes;
                if indexes.last() != Some(&index) {
                    indexes.push(index);
                }
            }
        }
        warnings.sort_by_key(|(gravity, _)| *gravity);
        warnings.into_iter().map(|(_, warning)| warning).collect()
    }
}

/// Messages can quote nsys, which can quote its arguments.
fn mask_secrets(summary: &mut Summary) {
    let of_ranks = summary
        .ranks
        .iter_mut()
        .flat_map(|rank| rank.warnings.iter_mut().chain(&mut rank.reason));
    for text in of_ranks.chain(summary.warnings.iter_mut().map(|warning| &mut warning.text)) {
        *text = masked(text);
    }
}

/// Decides which ranks count in means, and gives them the times of 0 that they have.
fn count_ranks(ranks: &mut [Rank], inputs: &Inputs) {
    let has_figures = ranks
        .iter()
        .any(|rank| rank.counted && rank.state != State::Empty);
    let runs_with = |has: fn(&Rank) -> bool| {
        HashSet::from_iter(
            ranks
                .iter()
                .zip(&inputs.ranks)
                .filter(|(rank, _)| has(rank))
                .map(|(_, input)| input.run),
        )
    };
    let (with_gpu_work, with_mpi) = (
        runs_with(|rank| rank.gpu_busy_ns.is_some()),
        runs_with(|rank| rank.mpi_ns.is_some()),
    );
    for (rank, input) in ranks
        .iter_mut()
        .zip(&inputs.ranks)
        .filter(|(rank, _)| rank.counted)
    {
        rank.files.sort();
        rank.counted = rank.state != State::Empty || !has_figures;
        // If any rank of a run has GPU work or MPI calls, one without them has spent no time on
        // them.
        let zero_if_in = |runs: &HashSet<usize>| runs.contains(&input.run).then_some(0);
        rank.gpu_busy_ns = rank.gpu_busy_ns.or(zero_if_in(&with_gpu_work));

        rank.mpi_ns = rank.mpi_ns.or(zero_if_in(&with_mpi));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::digest::{Busy, OTHERS, Stat};
    use crate::input::Absent;
    use crate::summary::model::Measure;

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
            let digest = Digest {
                recorded: [Kind::Nvtx].into(),
                caveats: vec!["a caveat.".into()],
                ..digest(rank)
            };
            merger.add(rank, &Capture::default(), Ok(digest));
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
                    without_nccl: time,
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
            summary.ranks[0]
                .warnings
                .iter()
                .any(|warning| warning.contains("top 4000 names"))
        );
    }
}
