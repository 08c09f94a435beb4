//! What a failed test prints. The cluster is gone by the time anyone reads of the failure.

use super::{Output, Rank};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs;
use std::path::Path;

const SCRIPTS: usize = 5;
const RANKS: usize = 3;
const LOG_LINES: usize = 8;

thread_local! {
    /// Each with its output, oldest first.
    static LAST_SCRIPTS: RefCell<VecDeque<(String, String)>> = RefCell::default();
}

/// A script that polls keeps only its last run.
pub fn remember(output: &Output) {
    LAST_SCRIPTS.with_borrow_mut(|last| {
        last.retain(|(script, _)| *script != output.script);
        last.push_back((output.script.clone(), output.to_string()));
        last.drain(..last.len().saturating_sub(SCRIPTS));
    });
}

pub fn print(ranks: &[Rank]) {
    for (_, output) in LAST_SCRIPTS.take() {
        eprintln!("{output}");
    }
    for rank in ranks.iter().rev().take(RANKS) {
        let [job, outcome, exit, warnings] =
            ["job", "outcome", "exit", "warnings"].map(|key| &rank.manifest[key]);
        eprintln!(
            "--- {}: {outcome}, exit {exit}, {warnings}",
            rank.path.display()
        );
        print_end(&rank.path.with_extension("log"), |_| true);
        let node = rank.manifest["node"].as_str().unwrap_or_default();
        let marks = [
            format!("[{job}."),
            format!("JobId={job} "),
            format!("job {job} "),
        ];
        for log in ["slurmctld".to_owned(), format!("slurmd-{node}")] {
            print_end(format!("/var/log/slurm/{log}.log").as_ref(), |line| {
                marks.iter().any(|mark| line.contains(mark))
            });
        }
    }
}

fn print_end(log: &Path, is_wanted: impl Fn(&str) -> bool) {
    let bytes = fs::read(log).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<&str> = text.lines().filter(|line| is_wanted(line)).collect();
    for line in &lines[lines.len().saturating_sub(LOG_LINES)..] {
        eprintln!("{line:.300}");
    }
}
