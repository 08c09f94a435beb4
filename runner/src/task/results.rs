//! Moves what nsys made from scratch to the report folder.

use super::perf::Broker;
use super::profiler::Profiler;
use super::record::Record;
use super::scratch::{Scratch, raw_captures};
use super::supervisor::forward::EarlySignal;
use super::trouble;
use super::waiter::Reason;
use slurm_nsys_job::manifest::{Exit, Outcome};
use slurm_nsys_job::request::{MAX_RANGES, Request};
use slurm_nsys_node::files::{files_in, has_ending};
use slurm_nsys_node::nsys::report_file::check_raw;
use slurm_nsys_node::nsys::report_file::{RAW, REPORT};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// What nsys's results are called in scratch.
pub const NAME: &str = "report";

/// How collection ended.
#[derive(Clone, Copy)]
pub struct End {
    /// `None` if nsys hung.
    pub nsys: Option<Exit>,
    /// `None` if the program runs on.
    pub ran_for: Option<Duration>,
    /// Why we ended it, if we did.
    pub reason: Option<Reason>,
    /// Whether an `nsys stop` hung.
    pub stop_hung: bool,
    /// Whether the latest `slurm-nsys start` opened a window. `None` if there was no such command.
    pub was_started: Option<bool>,
    /// A signal that may have cost the last events.
    pub early_signal: Option<EarlySignal>,
}

/// The raw captures that nsys left because it found no importer.
pub fn unconverted(profiler: &Profiler) -> Vec<PathBuf> {
    let mut files = files_in(&profiler.scratch.results());
    files.retain(|file| has_ending(file, RAW) && !file.with_extension(REPORT[0]).exists());
    if files.is_empty() || profiler.log().contains("importer binary") {
        files
    } else {
        Vec::new()
    }
}

/// The task's only capture and the path of its report, if nsys finished the capture but not its
/// conversion.
pub fn half_converted(request: &Request, scratch: &Scratch) -> Option<(PathBuf, PathBuf)> {
    let [raw] = raw_captures(scratch.path()).try_into().ok()?;
    let report = scratch.results().join(NAME).with_extension(REPORT[0]);
    let is_alone = !request.capture.can_repeat()
        && files_in(&scratch.results())
            .iter()
            .all(|file| *file == report);
    (is_alone && check_raw(&raw).is_ok()).then_some((raw, report))
}

/// What comes before the first dot that is not followed by a number, and what comes after it.
fn split_name(file: &Path) -> (String, String) {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let ending = name
        .strip_prefix(NAME)
        .or_else(|| name.rsplit('.').next())
        .unwrap_or_default();
    let ending = ending.trim_start_matches(|c: char| c.is_ascii_digit() || "._".contains(c));
    (
        name[..name.len() - ending.len()]
            .trim_end_matches(['.', '_'])
            .into(),
        ending.into(),
    )
}

/// Each capture has its own number, but the first has none. Tells whether all files were saved.
///
/// Without `renumber`, results keep the numbers that nsys gave for the user's own
/// `--capture-range`.
pub fn publish(mut files: Vec<PathBuf>, record: &mut Record, renumber: bool) -> bool {
    // The raw captures that nsys has not named are the latest, and keep their order.
    files.sort_by_cached_key(|file| match split_name(file).0 {
        stem if stem.starts_with(NAME) => (stem.len(), stem),
        _ => (usize::MAX, String::new()),
    });
    let (mut latest, mut all_saved) = (None, true);
    for file in &files {
        let (stem, ending) = split_name(file);
        record.captures += u32::from(latest.replace(stem.clone()).as_ref() != Some(&stem));
        let number = match stem
            .strip_prefix(NAME)
            .map(|rest| rest.trim_start_matches(['.', '_']))
        {
            _ if renumber && record.captures > 1 => format!("{}.", record.captures),
            Some(own) if !renumber && !own.is_empty() => format!("{own}."),
            None if !record.paths(RAW).is_empty() => format!("{}.", record.captures),
            _ => String::new(),
        };
        // `report.json` from --export=json must not collide with the manifest.
        let ending = if ending == "json" {
            "export.json"
        } else {
            &ending
        };
        match record.publish(file, &format!("{number}{ending}")) {
            Some(_) => {
                // In this order, so that a kill loses track of nothing.
                record.save();
                let _ = fs::remove_file(file);
            }
            None => all_saved = false,
        }
    }
    all_saved
}

/// What cannot be saved stays in scratch, out of the way of later captures.
fn publish_or_keep(
    files: Vec<PathBuf>,
    request: &Request,
    scratch: &mut Scratch,
    record: &mut Record,
) {
    let files = files
        .into_iter()
        .map(|file| scratch.set_aside(&file, record.captures).unwrap_or(file))
        .collect();
    if !publish(files, record, request.capture.can_repeat()) {
        scratch.keep();
    }
}

/// nsys converts the ranges only after the last that it will take. Gives their number once it has.
pub fn finished_ranges(request: &Request, scratch: &Scratch) -> Option<u32> {
    let count = files_in(&scratch.results())
        .iter()
        .filter(|file| has_ending(file, &[REPORT, RAW].concat()))
        .count();
    // With these, nsys may have more to come.
    let may_go_on = ["--export", "--stats", "--capture-range-end"]
        .iter()
        .any(|flag| request.extra.has(flag));
    (count > 0 && !may_go_on && !scratch.has_raw_capture()).then_some(count as u32)
}

/// After one of several manual windows.
pub fn save_window(request: &Request, profiler: &mut Profiler, record: &mut Record) {
    publish_or_keep(
        files_in(&profiler.scratch.results()),
        request,
        &mut profiler.scratch,
        record,
    );
    record.save();
}

pub fn outcome(record: &Record) -> Outcome {
    match [REPORT, RAW].map(|endings| record.paths(endings).is_empty()) {
        [false, _] => Outcome::Report,
        [_, false] => Outcome::Raw,
        _ => Outcome::NoReport,
    }
}

/// At the end: saves all, and says why if that is not a whole report.
pub fn save(request: &Request, profiler: &mut Profiler, record: &mut Record, end: End) {
    let mut files = files_in(&profiler.scratch.results());
    let made_report = files.iter().any(|file| has_ending(file, REPORT));
    // nsys removes a raw capture only once its report is whole.
    let is_cut_off = end.stop_hung && profiler.scratch.has_raw_capture();
    let ended_well = end.nsys == Some(Exit::Code(0)) && !is_cut_off;
    if !ended_well || !made_report {
        files.extend(raw_captures(profiler.scratch.path()));
    }
    publish_or_keep(files, request, &mut profiler.scratch, record);
    record.manifest.outcome = outcome(record);

    let node = record.manifest.node.clone();
    let is_at_limit = request.capture.is_by_range() && record.captures == MAX_RANGES;
    let reason = end.reason.or(is_at_limit.then_some(Reason::TooManyRanges));
    match (
        reason,
        reason.and_then(|reason| trouble::ended_early(reason, &node, &profiler.scratch)),
    ) {
        (Some(Reason::Signal(libc::SIGTERM) | Reason::TimeIsUp(_)), Some(line)) => {
            record.warn_for_all(line)
        }
        (_, line) => line.into_iter().for_each(|line| record.warn_once(line)),
    }
    if let Some(signal) = end.early_signal.filter(|_| record.captures > 0) {
        record.warn_once(trouble::events_may_be_missing(signal, &node));
    }
    let has_samples = profiler.broker.is_some() && record.captures > 0;
    let samples = has_samples
        .then(|| Broker::trouble_at_end(profiler.scratch.path(), &node))
        .flatten();
    samples.into_iter().for_each(|line| record.warn_once(line));
    let raw = record.paths(RAW);
    if ended_well && raw.is_empty() && record.captures > 0 {
        if request.extra.has("--stats") {
            record.publish(&profiler.scratch.log(), "stats.txt");
        }
    } else if let Some(line) =
        trouble::never_opened(request, record, end).filter(|_| ended_well && raw.is_empty())
    {
        record.warn_once(line);
    } else {
        let log = record.publish(&profiler.scratch.log(), "log");
        let line = trouble::failed(profiler, end, made_report, record, log);
        record.warn_now(line);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_splits_into_its_capture_and_its_ending() {
        let cases = [
            ("report.nsys-rep", "report", "nsys-rep"),
            ("report.12.sqlite", "report.12", "sqlite"),
            ("report_nvtx_sum.csv", "report", "nvtx_sum.csv"),
            ("nsys-report-1a2b.qdstrm", "nsys-report-1a2b", "qdstrm"),
        ];
        for (name, stem, ending) in cases {
            assert_eq!(split_name(name.as_ref()), (stem.into(), ending.into()));
        }
    }
}
