//! Secures the raw captures, and runs the importer on them.
//!
//! nsys is kept from converting its capture itself. The importer writes into the file that it reads,
//! so a conversion that is killed can cost events. We first save the raw capture in the report
//! directory, convert a copy of it, and only then put the report in its place.

use super::scratch::{Scratch, raw_captures};
use super::session::Session;
use crate::output::publish::plan_names;
use crate::output::rank::RankOutput;
use nix::unistd::Pid;
use slurm_nsys_node::files::has_ending;
use slurm_nsys_node::nsys::report_file::{RAW, REPORT, RESULT_NAME, check_raw, is_whole_report};
use std::path::{Path, PathBuf};
use std::{fs, io};

/// This subdirectory of scratch holds the importer's copy of a secured capture, and its report.
const WORK: &str = "converting";

/// Returns the path at which the importer is to write the report of this raw capture.
pub fn report_of(raw: &Path) -> PathBuf {
    raw.with_extension(REPORT[0])
}

/// Saves the raw captures that nsys has left as its results, and lists them as waiting.
///
/// One that cannot be saved is converted where it is, as its report is smaller and may still fit.
pub fn secure(session: &mut Session, output: &mut RankOutput, renumber: bool) {
    let mut files = session.scratch.result_files();
    files.retain(|file| has_ending(file, RAW) && !report_of(file).exists());
    // If nsys has run the importer and that has failed, a second run would fail too.
    if files.is_empty() || session.hidden_importer().is_none() && !session.log().lacks_importer() {
        return;
    }
    let mut can_save = true;
    for (file, ending, captures) in plan_names(files, output, renumber) {
        let saved = can_save
            .then(|| output.try_to_publish(&file, &ending).ok())
            .flatten();
        can_save = saved.is_some();
        if can_save {
            (output.captures, session.conversions.has_secured) = (captures, true);
            output.write_manifest();
            let _ = fs::remove_file(&file);
        }
        session.conversions.waiting.push(saved.unwrap_or(file));
    }
}

/// Returns the file that the importer reads for this raw capture.
fn input_for(raw: &Path, scratch: &Scratch) -> PathBuf {
    if raw.starts_with(scratch.path()) {
        return raw.into();
    }
    scratch
        .path()
        .join(WORK)
        .join(raw.file_name().unwrap_or_default())
}

pub fn start_import(raw: &Path, session: &Session) -> io::Result<Pid> {
    let importer = session.importer().ok_or(io::ErrorKind::NotFound)?;
    let input = input_for(raw, &session.scratch);
    if input != raw {
        fs::create_dir_all(session.scratch.path().join(WORK))?;
        fs::copy(raw, &input)?;
    }
    let _ = fs::remove_file(report_of(&input));
    session.spawn_importer(&importer, &input, &report_of(&input))
}

/// Keeps either the raw capture or its report, after the importer has run.
pub fn finish_import(raw: &Path, succeeded: bool, session: &mut Session, output: &mut RankOutput) {
    session.conversions.waiting.retain(|other| other != raw);
    let input = input_for(raw, &session.scratch);
    let report = report_of(&input);
    let succeeded = succeeded && is_whole_report(&report);
    if input == raw {
        let _ = fs::remove_file(if succeeded { raw } else { &report });
        return;
    }
    if succeeded {
        session.conversions.unsaved = output
            .replace(raw, &report)
            .err()
            .or(session.conversions.unsaved.take());
    }
    let _ = fs::remove_dir_all(session.scratch.path().join(WORK));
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
