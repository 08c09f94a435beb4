//! Finds what makes all other figures doubtful: `failed_program` and `missing_data`.
//!
//! Each of these is both a finding and a warning, and comes ahead of the others.

use super::assess::Notes;
use super::model::{Summary, Warning};
use crate::findings::{Finding, FindingKind};
use crate::input::Inputs;
use slurm_nsys_job::manifest::Exit;
use std::collections::{BTreeMap, BTreeSet};

struct Problem {
    kind: FindingKind,
    rank_indexes: Vec<usize>,
    text: String,
}

/// Groups the ranks by the way in which their programs failed. A signal that Slurm sends to end the
/// other ranks comes after the failure that has caused it.
fn failed_programs(inputs: &Inputs) -> Vec<Problem> {
    let mut by_exit = BTreeMap::<(bool, String), (Exit, Vec<usize>)>::new();
    for (index, input) in inputs.ranks.iter().enumerate() {
        if let Some(exit) = input
            .manifest
            .as_ref()
            .and_then(|own| own.exit)
            .filter(|exit| *exit != Exit::Code(0))
        {
            let is_from_slurm =
                matches!(exit, Exit::Signal(nix::libc::SIGTERM | nix::libc::SIGKILL));
            by_exit
                .entry((is_from_slurm, exit.to_string()))
                .or_insert((exit, Vec::new()))
                .1
                .push(index);
        }
    }
    let problem = |(exit, rank_indexes): (Exit, Vec<usize>)| {
        let loss = if matches!(exit, Exit::Signal(_)) {
            ", and the last events may be missing"
        } else {
            ""
        };
        let text = format!(
            "the program {exit}. The figures may cover only a part of its work{loss}. See the \
             job's output for the cause."
        );
        Problem {
            kind: FindingKind::FailedProgram,
            rank_indexes,
            text,
        }
    };
    by_exit.into_values().map(problem).collect()
}

fn missing_kernels(notes: &[Notes]) -> Option<Problem> {
    let rank_indexes =
        Vec::from_iter((0..notes.len()).filter(|index| notes[*index].launches_without_kernels > 0));
    let launches: u64 = notes.iter().map(|own| own.launches_without_kernels).sum();
    let text = format!(
        "{launches} kernel{} launched and none was recorded, so the GPU's time is missing. nsys \
         may be older than the driver, or the program may have ended before its kernels did. Try \
         a later nsys with --nsys-use, and synchronise the GPU before the end.",
        if launches == 1 { " was" } else { "s were" },
    );
    (launches > 0).then_some(Problem {
        kind: FindingKind::MissingData,
        rank_indexes,
        text,
    })
}

/// Finds the ranks that lack a window which comes before their last, or which any manifest names.
fn missing_windows(inputs: &Inputs) -> Vec<Problem> {
    let mut by_run = BTreeMap::<usize, Vec<(usize, BTreeSet<u32>)>>::new();
    for (index, input) in inputs.ranks.iter().enumerate() {
        let windows = BTreeSet::from_iter(input.captures.iter().map(|capture| capture.window));
        if input.manifest.is_some() && input.is_named_whole && !windows.is_empty() {
            by_run.entry(input.run).or_default().push((index, windows));
        }
    }
    let problem = |ranks: Vec<(usize, BTreeSet<u32>)>| {
        let named = |index: usize| {
            let files = inputs.ranks[index]
                .manifest
                .iter()
                .flat_map(|manifest| &manifest.files);
            files.filter(|name| name.ends_with(".nsys-rep")).count()
        };
        let expected = |(index, windows): &(usize, BTreeSet<u32>)| {
            named(*index).max(windows.last().map_or(0, |last| *last as usize + 1))
        };
        let most = ranks.iter().map(expected).max()?;
        let short = Vec::from_iter(ranks.iter().filter(|(_, windows)| windows.len() < most));
        let fewest = short.iter().map(|(_, windows)| windows.len()).min()?;
        let text = format!(
            "windows are missing: as few as {fewest} of {most} have a report, so totals are too \
             low. See the nsys: lines in the job's output, or name the files of one window."
        );
        Some(Problem {
            kind: FindingKind::MissingData,
            rank_indexes: short.iter().map(|(index, _)| *index).collect(),
            text,
        })
    };
    by_run.into_values().filter_map(problem).collect()
}

/// Returns a finding if ranks that were to be profiled have no figures, while others have.
fn missing_ranks(summary: &Summary) -> Option<Finding> {
    let listed = summary
        .ranks
        .iter()
        .filter(|rank| rank.rank.is_some() && !rank.counted && rank.state.is_lost())
        .count();
    let lost = listed
        + summary
            .absent
            .iter()
            .filter(|ranks| ranks.state.is_lost())
            .map(|ranks| ranks.count as usize)
            .sum::<usize>();
    let text = format!(
        "{lost} of {} ranks left no figures, and the cause of a delay may be among them. The \
         reasons follow.",
        lost + summary.counted(),
    );
    (lost > 0 && summary.counted() > 0).then(|| Finding::new(FindingKind::MissingData, text, None))
}

pub fn add(summary: &mut Summary, inputs: &Inputs, notes: &[Notes]) {
    let problems = failed_programs(inputs)
        .into_iter()
        .chain(missing_kernels(notes))
        .chain(missing_windows(inputs));
    let mut warnings = Vec::new();
    for Problem {
        kind,
        rank_indexes,
        text,
    } in problems
    {
        let mut finding = Finding::new(
            kind,
            format!("On {}, {text}", summary.who(&rank_indexes)),
            None,
        );
        if rank_indexes.len() == 1 || rank_indexes.len() < summary.ranks.len() {
            (finding.rank_index, finding.rank) =
                (Some(rank_indexes[0]), summary.ranks[rank_indexes[0]].rank);
        }
        summary.findings.push(finding);
        warnings.push(Warning {
            text,
            rank_indexes,
            is_finding: true,
        });
    }
    summary.findings.extend(missing_ranks(summary));
    summary.warnings.splice(..0, warnings);
}
