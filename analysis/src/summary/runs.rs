//! Names the workers, sorts them into runs, and has each run judged.

use super::model::{Rank, Summary, Warning, Worker};
use super::windows::Window;
use crate::digest::model;
use crate::findings::{self, Run, Subject};
use crate::input::Inputs;
use slurm_nsys_protocol::text::clean;
use std::collections::{BTreeMap, BTreeSet};

const MAX_LABEL_CHARS: usize = 60;
/// Captures that started further apart on one node are of different runs.
const MAX_START_SKEW_NS: u64 = 60_000_000_000;
/// This starts the note on reports that are not of one run.
pub const POOLED: &str = "These reports are of";
const UNMATCHED: &str = "these collectives or iterations cannot be matched with those of any \
                         other worker, so it is not known who waits for whom. Capture the same \
                         iterations on all ranks, as --nsys-capture=nvtx:NAME does.";

fn name(rank: &Rank, data: &model::Worker, is_alone_in_rank: bool, is_only_rank: bool) -> String {
    let label = clean(&rank.label, MAX_LABEL_CHARS);
    let of_rank = if rank.rank.is_some() {
        format!("rank {label}")
    } else {
        label
    };
    let process = match (data.mpi_rank, data.pid) {
        _ if is_alone_in_rank => return of_rank,
        (Some(mpi_rank), _) => format!("MPI rank {mpi_rank}"),
        (None, pid) => format!("process {}", pid.unwrap_or(0)),
    };
    match rank.rank {
        _ if is_only_rank => process,
        Some(_) => format!("{process} of {of_rank}"),
        None => format!("{process} in {of_rank}"),
    }
}

/// Returns a key for each rank, which is the same for the ranks of one run.
///
/// Reports with no manifest are one run if they lie in one directory. The exception is a report
/// that holds several workers, and was made at another time than the first such of its node.
fn run_keys(
    summary: &Summary,
    inputs: &Inputs,
    processes: &[Window],
) -> Vec<(usize, Option<usize>)> {
    let mut first_starts = BTreeMap::new();
    let key = |index: usize| {
        let (input, own) = (&inputs.ranks[index], &processes[index]);
        let start = own
            .start_utc_ns
            .filter(|_| input.manifest.is_none() && own.workers.len() > 1);
        let is_apart = start.is_some_and(|start| {
            let first: &mut i64 = first_starts
                .entry((input.run, &summary.ranks[index].node))
                .or_insert(start);
            first.abs_diff(start) > MAX_START_SKEW_NS
        });
        (input.run, is_apart.then_some(index))
    };
    (0..processes.len()).map(key).collect()
}

/// Fills in the summary's workers, findings, iterations and notes. Returns the number of each
/// worker's run.
pub fn judge(summary: &mut Summary, inputs: &Inputs, processes: &[Window]) -> Vec<usize> {
    let keys = run_keys(summary, inputs, processes);
    let mut runs = BTreeMap::<_, Vec<Subject>>::new();
    let (ranks, mut workers) = (&summary.ranks, Vec::new());
    for (rank_index, (rank, own)) in ranks.iter().zip(processes).enumerate() {
        for data in &own.workers {
            let name = name(rank, data, own.workers.len() == 1, ranks.len() == 1);
            let subject = Subject {
                index: workers.len(),
                rank_index,
                rank: rank.rank,
                name: name.clone(),
                node: rank.node.as_deref(),
                data,
            };
            runs.entry(keys[rank_index]).or_default().push(subject);
            workers.push(Worker {
                name,
                rank_index,
                rank: rank.rank,
                pid: data.pid,
                mpi_rank: data.mpi_rank,
                devices: data.gpus.iter().map(|gpu| gpu.device).collect(),
                span_ns: data
                    .timeline
                    .rounds
                    .iter()
                    .fold(0, |sum, round| sum.saturating_add(round.length)),
                work_ns: None,
                wait_ns: None,
            });
        }
    }
    summary.notes.extend((runs.len() > 1).then(|| {
        format!(
            "{POOLED} {} different runs, and the tables' sums and means pool them all. Name one \
             run to see it alone, or compare two with slurm-nsys diff.",
            runs.len()
        )
    }));
    let (mut run_of_workers, mut unmatched) = (vec![0; workers.len()], BTreeSet::new());
    for (number, subjects) in runs.into_values().enumerate() {
        let own_ranks = BTreeSet::from_iter(subjects.iter().map(|subject| subject.rank_index));
        let manifest = inputs.ranks[subjects[0].rank_index].manifest.as_ref();
        let widest = subjects
            .iter()
            .flat_map(|subject| &subject.data.timeline.communicators)
            .map(|communicator| communicator.size)
            .max();
        for subject in &subjects {
            run_of_workers[subject.index] = number;
        }
        let verdict = findings::judge(&Run {
            is_one_step: manifest.is_some() || own_ranks.len() == 1,
            lacks_ranks: manifest.is_some_and(|own| own.tasks as usize > own_ranks.len())
                || widest.is_some_and(|size| size as usize > subjects.len()),

            workers: subjects,
        });
        for (index, wait) in verdict.waits {
            let worker = &mut workers[index];
            (worker.work_ns, worker.wait_ns) =
                (Some(worker.span_ns.saturating_sub(wait)), Some(wait));
        }
        unmatched.extend(
            verdict
                .unmatched
                .iter()
                .map(|index| workers[*index].rank_index),
        );
        summary.findings.extend(verdict.findings);
        summary.iterations.extend(verdict.iterations);
        summary.notes.extend(verdict.notes);
    }
    summary.notes.dedup();
    summary.workers = workers;
    if !unmatched.is_empty() {
        summary.warnings.push(Warning {
            text: UNMATCHED.into(),
            rank_indexes: unmatched.into_iter().collect(),
            is_finding: false,
        });
    }
    run_of_workers
}
