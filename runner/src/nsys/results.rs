//! Decides which of nsys's files are saved, and which notices go with them.

use super::messages;
use super::perf::Broker;
use super::scratch::{Scratch, raw_captures};
use super::session::Session;
use crate::event::{CaptureEnd, LeftRaw, StopReason};
use crate::output::publish::publish;
use crate::output::rank::{RankOutput, Scope};
use slurm_nsys_job::manifest::{Exit, Outcome};
use slurm_nsys_job::request::{MAX_RANGES, Request};
use slurm_nsys_node::files::has_ending;
use slurm_nsys_node::nsys::report_file::{RAW, REPORT};
use std::path::PathBuf;

/// Saves all results at the end of the capture, and says why if they are not a whole report.
///
/// Returns whether the rank has a report, or a raw capture that was left so on purpose.
pub fn save(
    request: &Request,
    session: &mut Session,
    output: &mut RankOutput,
    end: CaptureEnd,
) -> bool {
    let mut files = session.scratch.result_files();
    let has_result =
        session.conversions.has_secured || files.iter().any(|file| has_ending(file, REPORT));
    // nsys removes a raw capture only once its result is whole.
    let is_cut_off = end.stop_hung && session.scratch.has_raw_capture();
    let ended_well = end.nsys == Some(Exit::Code(0)) && !is_cut_off;
    if !ended_well || !has_result {
        files.extend(raw_captures(session.scratch.path()));
    }
    publish_or_keep(
        files,
        request.capture.can_repeat(),
        &mut session.scratch,
        output,
    );
    output.set_final_outcome();

    warn_of_missing_events(request, session, output, end);
    let has_raw = !output.paths(RAW).is_empty();
    let made_report = has_result && output.manifest.outcome != Outcome::Raw;
    if end.lost_scratch {
        output.warn(Scope::Rank, messages::scratch_lost(session.scratch.path()));
    } else if ended_well
        && has_raw
        && let Some(reason) = end.left_raw
    {
        let scope = if reason == LeftRaw::AsAsked {
            Scope::Step
        } else {
            Scope::Rank
        };
        output.warn(scope, messages::left_raw(reason, output));
        return true;
    } else if let Some(error) = session.conversions.unsaved.take() {
        output.warn(Scope::Rank, messages::report_not_saved(&error, output));
    } else if ended_well && !has_raw && output.captures > 0 {
        if request.extra.turns_on("--stats") {
            let path = output.publish(&session.scratch.log(), "stats.txt");
            output.tell_where_stats_are(path);
        }
    } else if ended_well
        && !has_raw
        && let Some(notice) = messages::never_opened(request, &output.manifest, end)
    {
        output.warn(Scope::Node, notice);
    } else {
        let log = output.publish(&session.scratch.log(), "log");
        let notice = messages::failed(session, end, made_report, output, log);
        output.warn(Scope::Rank, notice);
    }
    output.manifest.outcome == Outcome::Report
}

fn warn_of_missing_events(
    request: &Request,
    session: &Session,
    output: &mut RankOutput,
    end: CaptureEnd,
) {
    let node = output.manifest.node.clone();
    let is_at_limit = request.capture.is_by_range() && output.captures == MAX_RANGES;
    if let Some(reason) = end
        .reason
        .or(is_at_limit.then_some(StopReason::TooManyRanges))
    {
        let scope = match reason {
            StopReason::Signal(libc::SIGTERM) | StopReason::TimeIsUp(_) => Scope::Step,
            _ => Scope::Node,
        };
        output.warn_each(
            scope,
            messages::ended_early(reason, &node, session.scratch.path()),
        );
    }
    if output.captures == 0 {
        return;
    }
    if let Some(signal) = end.early_signal {
        output.warn(Scope::Node, messages::events_may_be_missing(signal, &node));
    }
    if session.broker.is_some() {
        output.warn_each(
            Scope::Node,
            Broker::check_after_capture(session.scratch.path(), &node),
        );
    }
}

/// Saves the results of one of several manual windows, and returns their paths.
pub fn save_window(session: &mut Session, output: &mut RankOutput) -> Vec<String> {
    publish_or_keep(
        session.scratch.result_files(),
        true,
        &mut session.scratch,
        output,
    );
    output.write_manifest();
    let (conversions, results) = (&mut session.conversions, output.results());
    conversions.has_secured = false;
    let earlier = std::mem::replace(&mut conversions.announced, results.len());
    results.into_iter().skip(earlier).collect()
}

/// Saves the files. A file that cannot be saved stays in scratch, where no later capture can
/// replace it.
fn publish_or_keep(
    files: Vec<PathBuf>,
    renumber: bool,
    scratch: &mut Scratch,
    output: &mut RankOutput,
) {
    let files = files
        .into_iter()
        .map(|file| scratch.set_aside(&file, output.captures).unwrap_or(file))
        .collect();
    if !publish(files, output, renumber) {
        scratch.keep();
    }
}

/// Counts the reports and raw captures among nsys's results.
pub fn finished_captures(scratch: &Scratch) -> u32 {
    let endings = [REPORT, RAW].concat();
    scratch
        .result_files()
        .iter()
        .filter(|file| has_ending(file, &endings))
        .count() as u32
}
