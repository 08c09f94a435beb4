//! Finds the captures that nsys has failed to convert, and tidies up after our own run of the
//! importer.

use super::scratch::{Scratch, raw_captures};
use super::session::Session;
use slurm_nsys_node::files::has_ending;
use slurm_nsys_node::nsys::report_file::{RAW, REPORT, RESULT_NAME, check_raw, is_whole_report};
use std::fs;
use std::path::{Path, PathBuf};

/// Returns the path at which the importer is to write the report of this raw capture.
pub fn report_of(raw: &Path) -> PathBuf {
    raw.with_extension(REPORT[0])
}

/// Lists the raw captures that nsys left as its results because it found no importer.
pub fn unconverted(session: &Session) -> Vec<PathBuf> {
    let mut files = session.scratch.result_files();
    files.retain(|file| has_ending(file, RAW) && !report_of(file).exists());
    if files.is_empty() || session.log().contains("importer binary") {
        files
    } else {
        Vec::new()
    }
}

/// Keeps either the raw capture or its report, after the importer has run.
pub fn finish_import(raw: &Path, succeeded: bool) {
    let report = report_of(raw);
    let _ = fs::remove_file(if succeeded && report.exists() {
        raw
    } else {
        &report
    });
}

/// Returns the task's only capture, if nsys has finished that capture but not its conversion.
pub fn half_converted(scratch: &Scratch) -> Option<PathBuf> {
    let [raw] = raw_captures(scratch.path()).try_into().ok()?;
    let is_alone = scratch
        .result_files()
        .iter()
        .all(|file| *file == only_report(scratch));
    (is_alone && check_raw(&raw).is_ok()).then_some(raw)
}

/// Replaces the report that nsys left incomplete with the importer's. Returns whether
/// that worked.
pub fn adopt_second_conversion(session: &Session) -> bool {
    let Some(raw) = raw_captures(session.scratch.path()).pop() else {
        return false;
    };
    let second = report_of(&raw);
    is_whole_report(&second)
        && fs::rename(second, only_report(&session.scratch))
            .and_then(|()| fs::remove_file(raw))
            .is_ok()
}

fn only_report(scratch: &Scratch) -> PathBuf {
    report_of(&scratch.results().join(RESULT_NAME))
}
