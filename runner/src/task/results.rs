//! Saves whatever nsys made, and says why if that is not a whole report.

use super::perf::Broker;
use super::profiler::Profiler;
use super::record::Record;
use crate::manifest::{Exit, Outcome};
use slurm_nsys_policy::request::{Capture, Request};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// What nsys's results are called in scratch.
pub const NAME: &str = "report";
const REPORT: &[&str] = &["nsys-rep", "qdrep"];
const RAW: &[&str] = &["qdstrm"];

/// How collection ended.
#[derive(Clone, Copy)]
pub struct End {
    /// `None` if nsys hung.
    pub nsys: Option<Exit>,
    /// `None` if the program runs on.
    pub ran_for: Option<Duration>,
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files: Vec<PathBuf> = entries.map(|entry| entry.path()).filter(|path| path.is_file()).collect();
    files.sort();
    files
}

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|own| endings.iter().any(|ending| own == *ending))
}

pub fn save(request: &Request, profiler: &mut Profiler, record: &mut Record, end: End) {
    let mut files = files_in(&profiler.scratch.results());
    let made_report = files.iter().any(|file| has_ending(file, REPORT));
    let all_well = made_report && end.nsys == Some(Exit::Code(0));
    if !all_well {
        let is_raw = |file: &PathBuf| has_ending(file, RAW) && file.metadata().is_ok_and(|file| file.len() > 0);
        files.extend(files_in(profiler.scratch.path()).into_iter().filter(is_raw));
    }
    let (mut report, mut raw) = (None, None);
    for file in &files {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let ending = match name.strip_prefix(NAME).map(|rest| rest.trim_start_matches(['.', '_'])) {
            // `report.json` from --export=json must not collide with the manifest.
            Some("json") => "export.json",
            Some(ending) => ending,
            None if raw.is_none() && has_ending(file, RAW) => RAW[0],
            None => &name,
        };
        match record.publish(file, ending) {
            None => profiler.scratch.keep(),
            Some(path) if has_ending(file, RAW) => raw = raw.or(Some(path)),
            Some(path) if has_ending(file, REPORT) => report = report.or(Some(path)),
            Some(_) => {}
        }
    }
    record.manifest.outcome = match (&report, &raw) {
        (Some(_), _) => Outcome::Report,
        (None, Some(_)) => Outcome::Raw,
        (None, None) => Outcome::NoReport,
    };
    if made_report && profiler.broker.is_some() {
        let trouble = Broker::trouble_at_end(profiler.scratch.path(), &record.manifest.node);
        trouble.into_iter().for_each(|trouble| record.warn_once(trouble));
    }
    if all_well {
        if request.extra.has("--stats") {
            record.publish(&profiler.scratch.log(), "stats.txt");
        }
    } else if let Some(line) = window_never_opened(request, end).filter(|_| raw.is_none()) {
        record.warn_now(line);
    } else {
        let line = trouble(profiler, end, made_report, raw, record.publish(&profiler.scratch.log(), "log"));
        record.warn_now(line);
    }
}

fn window_never_opened(request: &Request, end: End) -> Option<String> {
    let (Capture::Time { from, .. }, Some(Exit::Code(0)), Some(ran_for)) = (&request.capture, end.nsys, end.ran_for)
    else {
        return None;
    };
    (ran_for.as_secs() <= from.0.into()).then(|| {
        format!(
            "no report: the program ended after {:.1} s, and the window was to open at {} s. \
             Start --nsys-capture earlier.",
            ran_for.as_secs_f32(),
            from.0
        )
    })
}

fn trouble(profiler: &Profiler, end: End, made_report: bool, raw: Option<String>, log: Option<String>) -> String {
    let what = match end.nsys {
        None => "hung after the program ended, and was killed".into(),
        Some(Exit::Code(0)) if end.ran_for.is_none() => "ended early".into(),
        Some(Exit::Code(0)) if raw.is_some() => "could not convert its capture".into(),
        Some(Exit::Code(0)) => "captured nothing".into(),
        Some(exit) => exit.to_string(),
    };
    let lost = if made_report { "the report may be incomplete" } else { "no report" };
    let mut line = format!("{lost}: nsys {what}{}.", profiler.last_words());
    if end.nsys.is_none() && profiler.may_hang_when_sampling() {
        line += " This release does that at times when it samples: pass --nsys-sample=none.";
    }
    if end.ran_for.is_none() {
        line += " The program runs on.";
    }
    if let Some(raw) = raw {
        line += &format!(" If the raw capture is whole, QdstrmImporter -i {raw} converts it.");
    }
    if let Some(log) = log {
        line += &format!(" See {log}, or try another nsys with --nsys-use.");
    }
    line
}
