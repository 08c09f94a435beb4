//! The notices about a capture that was cut short, or that gave no report.

use super::session::Session;
use crate::event::{CaptureEnd, EarlySignal, LeftRaw, StopReason};
use crate::output::rank::RankOutput;
use crate::output::raw_captures::{add_advice, quoted_directory};
use crate::program::forward::MAX_HOLD;
use nix::sys::signal::Signal;
use slurm_nsys_job::manifest::{Exit, Manifest, NO_REPORT};
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_job::request::{Capture, MAX_RANGES, Request};
use slurm_nsys_node::control::Limit;
use slurm_nsys_node::nsys::report_file::RAW;
use slurm_nsys_protocol::api::Api;
use slurm_nsys_protocol::text::quote;
use std::io;
use std::path::Path;

const MAY_BE_INCOMPLETE: &str = "the report may be incomplete";

pub fn leases_ended(node: &str) -> Notice {
    let cause = format!(
        "the leases on {node} ended before the capture did, so samples or metrics may be \
         missing. The policy's max_lease, a suspension or an operator can end them."
    );
    Notice::new(
        Code::LeasesEndedEarly,
        cause,
        "Capture less with --nsys-capture, or ask your operators.",
    )
}

pub fn window_not_closed(session: &Session) -> Notice {
    let cause = format!(
        "nsys did not close the window{}, so it collects until the program ends.",
        session.log().quoted_tail()
    );
    Notice::new(Code::WindowNotClosed, cause, "")
}

/// A conversion writes into its capture, so one that was cut off may have cost events.
pub fn converted_again() -> Notice {
    let cause =
        "nsys hung after the program ended, and was killed. Its capture was converted again.";
    Notice::new(Code::ConvertedAgain, cause, "").with_consequence(MAY_BE_INCOMPLETE)
}

pub fn converted_anyway(node: &str) -> Notice {
    let cause = format!(
        "nsys on {node} converts its capture in the step, as it runs without libnsys_perf.so."
    );
    Notice::new(
        Code::ConvertedAnyway,
        cause,
        "In a container, mount that file's folder.",
    )
}

pub fn left_raw(reason: LeftRaw, output: &RankOutput) -> Notice {
    let cause = match reason {
        LeftRaw::AsAsked => "the captures are saved raw (--nsys-convert=later).",
        LeftRaw::NoTime => {
            "the capture is saved raw, as Slurm may end the step before a conversion could finish."
        }
        LeftRaw::NoMemory => {
            "the capture is saved raw, as its conversion may not fit into the job's memory."
        }
    };
    let directory = quoted_directory(output);
    let fix = format!(
        "Run slurm-nsys summary {directory}, or slurm-nsys convert {directory} for the Nsight GUI."
    );
    Notice::new(Code::NotConverted, cause, fix)
}

pub fn report_not_saved(error: &io::Error, output: &RankOutput) -> Notice {
    let cause = format!("the capture is saved raw, as its report could not be written: {error}.");
    let fix = format!(
        "Make room, and run slurm-nsys convert {}.",
        quoted_directory(output)
    );
    Notice::new(Code::NotConverted, cause, fix)
}

pub fn scratch_lost(scratch: &Path) -> Notice {
    let cause = format!(
        "something removed nsys's files in {} while the program ran.",
        scratch.display()
    );
    let fix = "If the program clears its TMPDIR, give it a folder of its own: srun --nsys env TMPDIR=FOLDER PROGRAM.";
    Notice::new(Code::ScratchLost, cause, fix).with_consequence("the capture is lost")
}

/// A crash may be the program's own. All that is known is that nsys was inside it.
pub fn crashed(exit: Exit) -> Option<Notice> {
    let (Exit::Signal(signal) | Exit::Code(signal @ 129..)) = exit else {
        return None;
    };
    let signal = signal & 127;
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT, libc::SIGXFSZ].contains(&signal).then(|| {
        Notice::new(
            Code::ProgramClashed,
            format!("the program's status says {}. If it does not fail so without --nsys, it may clash with nsys's libraries.", name_of(signal)),
            "In that case raise ulimit -v and -f, or try --nsys=nvtx --nsys-sample=none.",
        )
    })
}

/// Returns `None` for an end that the user has asked for.
pub fn ended_early(reason: StopReason, node: &str, scratch: &Path) -> Option<Notice> {
    const NOT_CAPTURED: &str = "What the program does after that is not captured.";
    let (why, fix) = match reason {
        StopReason::WindowClosed | StopReason::StopCommand => return None,
        StopReason::Signal(signal) => (format!("on {}", name_of(signal)), None),
        StopReason::TimeIsUp(Limit::Job) => ("ahead of the job's time limit".into(), None),
        StopReason::TimeIsUp(Limit::Step) => ("ahead of the step's time limit".into(), None),
        StopReason::TooManyRanges => (
            format!("after {MAX_RANGES} ranges, which is the limit"),
            Some("Choose a rarer range."),
        ),
        StopReason::TooLarge(bytes) => (
            format!("before the capture passed {} MiB", bytes >> 20),
            Some("Choose a window with --nsys-capture, or raise --nsys-max-size and ulimit -f."),
        ),
        StopReason::MemoryIsFull => (
            format!(
                "as {} on {node} is in memory, and the job's memory is nearly used up",
                scratch.parent()?.display()
            ),
            Some("Ask for more with --mem, or set TMPDIR to a folder on a disk."),
        ),
        StopReason::ScratchIsFull => (
            format!(
                "as {} on {node} is nearly full",
                scratch.parent()?.display()
            ),
            Some("Capture less with --nsys-capture, or set TMPDIR to a larger folder."),
        ),
    };
    let (cause, fix) = match fix {
        Some(fix) => (
            format!("collection ended {why}."),
            format!("{fix} {NOT_CAPTURED}"),
        ),
        None => (
            format!("collection ended {why}. {NOT_CAPTURED}"),
            String::new(),
        ),
    };
    Some(Notice::new(Code::CollectionEndedEarly, cause, fix))
}

fn name_of(signal: i32) -> String {
    Signal::try_from(signal)
        .map_or_else(|_| format!("signal {signal}"), |signal| signal.to_string())
}

pub fn events_may_be_missing(signal: EarlySignal, node: &str) -> Notice {
    let why = match signal {
        EarlySignal::Handled(signal) => format!(
            "the program handles {}, so it got that signal before nsys had saved its buffers",
            name_of(signal)
        ),
        EarlySignal::Overdue(signal) => format!(
            "{} was held back for {} s, and nsys had not finished saving the program's buffers \
             by then",
            name_of(signal),
            MAX_HOLD.as_secs()
        ),
    };
    Notice::new(
        Code::LastEventsMayBeMissing,
        format!("the last events on {node}, such as CUDA kernels, may be missing: {why}."),
        "To keep them, run slurm-nsys stop before you send the signal.",
    )
}

/// Explains a capture that has no window in it. Returns `None` if a window did open, or should
/// have.
///
/// We see only that nsys opened none. Whether the program made the call that opens one is not
/// known.
pub fn never_opened(request: &Request, manifest: &Manifest, end: CaptureEnd) -> Option<Notice> {
    let failure = manifest
        .exit
        .filter(|exit| *exit != Exit::Code(0) && end.reason.is_none());
    let until = match (failure, end.reason) {
        (Some(exit), _) => format!("before the program {exit}"),
        (_, Some(_)) => "before collection ended".into(),
        _ => "before the program ended".into(),
    };
    let was_cut_short = failure.is_some() || end.reason.is_some();
    let guess = |otherwise| {
        if was_cut_short {
            "The program may not have got that far"
        } else {
            otherwise
        }
    };
    let (cause, fix) = match &request.capture {
        Capture::All | Capture::Never => return None,
        Capture::Time { from, .. } => {
            end.ran_for
                .filter(|ran_for| ran_for.as_secs() <= from.0.into())?;
            let ended = failure.map_or("ended".into(), |exit| exit.to_string());
            (
                format!(
                    "the program {ended} first, and the window was to open at {} s.",
                    from.0
                ),
                "Start --nsys-capture earlier.",
            )
        }
        Capture::CudaApi if !manifest.traces(Api::CUDA) => (
            "it takes CUDA tracing, and there was none.".into(),
            "Run on a GPU node.",
        ),
        Capture::CudaApi => {
            let guess = guess(
                "The program may lack that call (in PyTorch torch.cuda.profiler.start(), in \
                 Julia CUDA.@profile)",
            );
            (
                format!(
                    "nsys reported no call of cudaProfilerStart {until}. {guess}, or CUDA \
                     tracing may have failed."
                ),
                "Profile with --nsys-capture=all, and slurm-nsys summary shows nsys's own \
                 warnings.",
            )
        }
        Capture::Nvtx(name) => {
            let guess = guess(
                "Its spelling or letter case may differ, or its process may not have been traced",
            );
            (
                format!(
                    "nsys reported no NVTX range named {} {until}. {guess}.",
                    quote(name)
                ),
                "Look for the range in a report of --nsys-capture=all.",
            )
        }
        Capture::Manual => match end.was_started {
            None => (
                format!(
                    "no slurm-nsys start {} reached this rank {until}.",
                    manifest.job
                ),
                "",
            ),
            Some(false) => (
                "nsys did not carry out slurm-nsys start, whose output has the details.".into(),
                "",
            ),
            Some(true) => return None,
        },
    };
    Some(
        Notice::new(Code::WindowNeverOpened, cause, fix)
            .with_consequence(&format!("{NO_REPORT}, as the window never opened")),
    )
}

/// Explains a failure of nsys. `log` is the path at which its log was saved.
pub fn failed(
    session: &Session,
    end: CaptureEnd,
    made_report: bool,
    output: &RankOutput,
    log: Option<String>,
) -> Notice {
    let has_raw = !output.paths(RAW).is_empty();
    let nsys_said = session.log();
    let mut code_if_convertible = Code::NsysFailedWithRawCapture;
    let what = match end.nsys {
        None => "hung after the program ended, and was killed".into(),
        Some(_) if end.stop_hung => "hung while it closed a window".into(),
        Some(Exit::Code(0)) if nsys_said.contains("Agent lost") => "lost its agent".into(),
        Some(Exit::Code(0)) if has_raw => {
            if !made_report {
                code_if_convertible = Code::NotConverted;
            }
            "could not convert its capture".into()
        }
        Some(Exit::Code(0)) if end.ran_for.is_none() && end.reason.is_none() => {
            "ended early".into()
        }
        Some(Exit::Code(0)) => "captured nothing".into(),
        Some(exit) => exit.to_string(),
    };
    let mut cause = format!("nsys {what}{}.", session.log().quoted_tail());
    if has_raw && session.importer().is_none() {
        cause += " The importer binary was not found.";
    }
    if end.nsys.is_none() && session.may_hang_when_sampling() {
        cause += " This release does that at times when it samples: pass --nsys-sample=none.";
    }
    if nsys_said.contains("Unrecognized GPU UUID") {
        cause += " 'Unrecognized GPU UUID' probably means that the trace names a GPU that is missing \
             from nsys's own list. It has been seen on nodes that mix MIG and whole GPUs. No \
             cure is known; naming GPUs by UUID in CUDA_VISIBLE_DEVICES, or a later nsys, may be \
             worth a try.";
    }
    if end.ran_for.is_none() {
        cause += " The program runs on.";
    }
    let fix = match log {
        Some(log) if has_raw => format!("See {log}."),
        Some(log) => format!("See {log}, or try another nsys with --nsys-use."),
        None => String::new(),
    };
    let consequence = if made_report {
        MAY_BE_INCOMPLETE
    } else {
        NO_REPORT
    };
    let notice = Notice::new(Code::NsysFailed, cause, fix).with_consequence(consequence);
    add_advice(notice, code_if_convertible, output)
}
