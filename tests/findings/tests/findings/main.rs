//! Tests the analyses on generated exports, through the analysis crate.

mod catalogue;
mod diff;
mod gpus;
mod hangs;
mod late;
mod mpi;
mod problems;
mod ranges_only;
mod real_reports;
mod scope;
mod tables;
mod timeline;

use slurm_nsys_analysis::digest::{Kind, Scope};
use slurm_nsys_analysis::engine::Engine;
use slurm_nsys_analysis::findings::{Finding, FindingKind};
use slurm_nsys_analysis::summary::model::WorkerRow;
use slurm_nsys_analysis::summary::{Summary, summarise};
use slurm_nsys_analysis::{Options, input, show};
use slurm_nsys_findings_tests::{Export, Job, MS};
use std::path::Path;
use std::time::Duration;
use tempfile::TempDir;

fn engine() -> Engine {
    Engine::quiet(Options {
        jobs: None,
        nsys_use: None,
        timeout: Duration::from_secs(60),
    })
}

fn try_summary(path: &Path, scope: &Scope) -> anyhow::Result<Summary> {
    summarise(&input::find(&[path.into()])?, &engine(), scope)
}

fn summary(path: impl AsRef<Path>) -> Summary {
    try_summary(path.as_ref(), &Scope::default()).unwrap()
}

fn simulated(job: &Job) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    job.write(directory.path(), None);
    directory
}

/// Writes the manifests and the exports of a step. `fill` returns the time at which a capture ends.
fn step(ranks: usize, fill: impl Fn(usize, &mut Export) -> f64) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    for rank in 0..ranks {
        write_manifest(directory.path(), rank, ranks, r#"{"code": 0}"#);
        let mut export = Export::open(&directory.path().join(format!("rank{rank:04}.sqlite")));
        let end = fill(rank, &mut export);
        export.finish(end);
    }
    directory
}

fn write_manifest(directory: &Path, rank: usize, ranks: usize, exit: &str) {
    let manifest = format!(
        r#"{{"format_version": 1, "job": 1, "step": "0", "rank": {rank}, "tasks": {ranks}, "node": "n{}", "program": "my app", "outcome": "report", "exit": {exit}}}"#,
        rank / 2
    );
    std::fs::write(directory.join(format!("rank{rank:04}.json")), manifest).unwrap();
}

/// Returns the findings that blame workers for the others' waiting.
fn blames(summary: &Summary) -> Vec<&Finding> {
    let kinds = [
        FindingKind::LateRank,
        FindingKind::SlowIteration,
        FindingKind::Stuck,
    ];
    summary
        .findings
        .iter()
        .filter(|finding| kinds.contains(&finding.kind) && !finding.worker_indexes.is_empty())
        .collect()
}

/// Words each such finding in short, as in `SlowIteration [1] forward [7, 13]`.
fn verdicts(summary: &Summary) -> Vec<String> {
    let short = |finding: &Finding| {
        let iterations = finding
            .iterations
            .as_ref()
            .map_or(String::new(), |numbers| format!(" {numbers:?}"));
        format!(
            "{:?} {:?} {}{iterations}",
            finding.kind,
            finding.worker_indexes,
            finding.range.as_deref().unwrap_or("-")
        )
    };
    blames(summary).into_iter().map(short).collect()
}

fn ms(ns: i64) -> i64 {
    (ns + MS / 2) / MS
}

#[track_caller]
fn row<'a>(summary: &'a Summary, table: Kind, name: &str) -> &'a WorkerRow {
    let mut rows = summary
        .worker_tables
        .iter()
        .filter(|own| own.id == table)
        .flat_map(|own| &own.rows);
    rows.find(|row| row.short_name == name)
        .unwrap_or_else(|| panic!("no {name} in {}", screen(summary)))
}

/// Returns the screen with single spaces in place of its line breaks and its padding.
fn screen(summary: &Summary) -> String {
    let mut text = Vec::new();
    show::screen::write(&mut text, summary, None, None).unwrap();
    Vec::from_iter(String::from_utf8(text).unwrap().split_whitespace()).join(" ")
}

#[track_caller]
fn assert_shows(summary: &Summary, text: &str) {
    let screen = screen(summary);
    assert_eq!(screen.matches(text).count(), 1, "{text:?} in {screen}");
}
