//! What the user is told when a capture is cut short, or gives no report.

use super::profiler::Profiler;
use super::record::Record;
use super::results::End;
use super::scratch::Scratch;
use super::supervisor::forward::{EarlySignal, MAX_HOLD};
use super::waiter::Reason;
use nix::sys::signal::Signal;
use slurm_nsys_job::manifest::Exit;
use slurm_nsys_job::request::{Capture, MAX_RANGES, Request};
use slurm_nsys_node::control::Limit;
use slurm_nsys_node::files::has_ending;
use slurm_nsys_node::nsys::report_file::{self, RAW};
use slurm_nsys_protocol::text::quote;

pub fn leases_ended(node: &str) -> String {
    format!(
        "the leases on {node} ended before the capture did, so samples or metrics may be \
         missing. The policy's max_lease, a suspension or an operator can end them. Capture less \
         with --nsys-capture, or ask your operators."
    )
}

/// Nothing for an end that the user asked for.
pub fn ended_early(reason: Reason, node: &str, scratch: &Scratch) -> Option<String> {
    let why = match reason {
        Reason::WindowClosed | Reason::Ordered => return None,
        Reason::Signal(signal) => format!("on {}", name_of(signal)),
        Reason::TimeIsUp(Limit::Job) => "ahead of the job's time limit".into(),
        Reason::TimeIsUp(Limit::Step) => "ahead of the step's time limit".into(),
        Reason::TooManyRanges => {
            format!("after {MAX_RANGES} ranges, which is the limit. Choose a rarer range")
        }
        Reason::ScratchIsFull => format!(
            "as {} on {node} is nearly full. Capture less with --nsys-capture, or set TMPDIR to \
             a larger folder",
            scratch.path().parent()?.display()
        ),
    };
    Some(format!(
        "collection ended {why}. What the program does after that is not captured."
    ))
}

fn name_of(signal: i32) -> String {
    Signal::try_from(signal)
        .map_or_else(|_| format!("signal {signal}"), |signal| signal.to_string())
}

/// Picks a signal that ended the program, or may yet end it, before nsys had saved the program's
/// events. `exit` is `None` while the program runs.
pub fn costly_signal(sent: &[EarlySignal], exit: Option<Exit>) -> Option<EarlySignal> {
    let is_costly = |sent: &EarlySignal| match *sent {
        // After SIGTERM even a clean exit proves nothing: a script's handler may have killed the
        // traced process.
        EarlySignal::Overdue(_) | EarlySignal::Handled(libc::SIGTERM) => true,
        // A shell reports a child's death by a signal as 128 and its number.
        EarlySignal::Handled(signal) => {
            exit == Some(Exit::Signal(signal)) || exit == Some(Exit::Code(128 + signal))
        }
    };
    sent.iter().copied().rfind(is_costly)
}

pub fn events_may_be_missing(signal: EarlySignal, node: &str) -> String {
    let why = match signal {
        EarlySignal::Handled(signal) => {
            format!(
                "the program handles {}, so it got that signal before nsys had saved its buffers",
                name_of(signal)
            )
        }
        EarlySignal::Overdue(signal) => format!(
            "{} was held back for {} s, and nsys had not finished saving the program's buffers \
             by then",
            name_of(signal),
            MAX_HOLD.as_secs()
        ),
    };
    format!(
        "the last events on {node}, such as CUDA kernels, may be missing: {why}. To keep them, \
         run slurm-nsys stop before you send the signal."
    )
}

/// Explains a capture that has no window in it. `None` if a window did open, or should have.
///
/// We see only that nsys opened none. Whether the program made the call that opens one is not
/// known.
pub fn never_opened(request: &Request, record: &Record, end: End) -> Option<String> {
    let traces_cuda = record
        .manifest
        .granted
        .iter()
        .any(|granted| granted.trace.iter().any(|api| api == "cuda"));
    let failure = record
        .manifest
        .exit
        .filter(|exit| *exit != Exit::Code(0) && end.reason.is_none());
    let until = match (failure, end.reason) {
        (Some(exit), _) => format!("before the program {exit}"),
        (_, Some(_)) => "before collection ended".into(),
        _ => "before the program ended".into(),
    };
    let guess = |otherwise| match failure.is_some() || end.reason.is_some() {
        true => "The program may not have got that far",
        false => otherwise,
    };
    let why = match &request.capture {
        Capture::All => return None,
        Capture::Time { from, .. } => {
            end.ran_for
                .filter(|ran_for| ran_for.as_secs() <= from.0.into())?;
            let ended = failure.map_or("ended".into(), |exit| exit.to_string());
            format!(
                "the program {ended} first, and the window was to open at {} s. Start \
                 --nsys-capture earlier",
                from.0
            )
        }
        Capture::CudaApi if !traces_cuda => {
            "it takes CUDA tracing, and there was none. Run on a GPU node".into()
        }
        Capture::CudaApi => format!(
            "nsys reported no call of cudaProfilerStart {until}. {}, or CUDA tracing may have \
             failed. Profile with --nsys-capture=all, and slurm-nsys summary shows nsys's own \
             warnings",
            guess(
                "The program may lack that call (in PyTorch torch.cuda.profiler.start(), in \
                 Julia CUDA.@profile)"
            )
        ),
        Capture::Nvtx(name) => format!(
            "nsys reported no NVTX range named {} {until}. {}. Look for the range in a report \
             of --nsys-capture=all",
            quote(name),
            guess(
                "Its spelling or letter case may differ, or its process may not have been traced"
            )
        ),
        Capture::Manual => match end.was_started {
            None => format!(
                "no slurm-nsys start {} reached this rank {until}",
                record.manifest.job
            ),
            Some(false) => {
                "nsys did not carry out slurm-nsys start, whose output has the details".into()
            }
            Some(true) => return None,
        },
    };
    Some(format!("no report, as the window never opened: {why}."))
}

/// Sentences on the rank's raw captures: which are of no use, and how to convert the others.
pub fn about_raw_captures(record: &Record) -> String {
    let Some(reports) = &record.reports else {
        return String::new();
    };
    let names = record
        .manifest
        .files
        .iter()
        .filter(|name| has_ending(name.as_ref(), RAW));
    let checked: Vec<_> = names
        .map(|name| (name, report_file::check_raw(&reports.folder().join(name))))
        .collect();
    let mut text = String::new();
    if let Some((name, Err(reason))) = checked.iter().find(|(_, result)| result.is_err()) {
        text += &format!(" The raw capture {name} cannot be converted: {reason}");
    }
    if checked.iter().any(|(_, result)| result.is_ok()) {
        let folder = reports.shown.to_string_lossy();
        let folder = shlex::try_quote(&folder).unwrap_or_default();
        text += &format!(
            " To convert the raw capture, run slurm-nsys convert {folder} where a whole install \
             of this nsys is."
        );
    }
    text
}

/// A conversion writes into its capture, so one that was cut off may have cost events.
pub const CONVERTED_AGAIN: &str = "the report may be incomplete: nsys hung after the program ended, and was killed. Its \
     capture was converted again.";

pub fn failed(
    profiler: &Profiler,
    end: End,
    made_report: bool,
    record: &Record,
    log: Option<String>,
) -> String {
    let has_raw = !record.paths(RAW).is_empty();
    let what = match end.nsys {
        None => "hung after the program ended, and was killed".into(),
        Some(_) if end.stop_hung => "hung while it closed a window".into(),
        Some(Exit::Code(0)) if profiler.log().contains("Agent lost") => "lost its agent".into(),
        Some(Exit::Code(0)) if has_raw => "could not convert its capture".into(),
        Some(Exit::Code(0)) if end.ran_for.is_none() && end.reason.is_none() => {
            "ended early".into()
        }
        Some(Exit::Code(0)) => "captured nothing".into(),
        Some(exit) => exit.to_string(),
    };
    let lost = if made_report {
        "the report may be incomplete"
    } else {
        "no report"
    };
    let mut line = format!("{lost}: nsys {what}{}.", profiler.last_words());
    if end.nsys.is_none() && profiler.may_hang_when_sampling() {
        line += " This release does that at times when it samples: pass --nsys-sample=none.";
    }
    if profiler.log().contains("Unrecognized GPU UUID") {
        line += " 'Unrecognized GPU UUID' probably means that the trace names a GPU that is missing \
             from nsys's own list. It has been seen on nodes that mix MIG and whole GPUs. No \
             cure is known; naming GPUs by UUID in CUDA_VISIBLE_DEVICES, or a later nsys, may be \
             worth a try.";
    }
    if end.ran_for.is_none() {
        line += " The program runs on.";
    }
    match log {
        Some(log) if has_raw => line += &format!(" See {log}."),
        Some(log) => line += &format!(" See {log}, or try another nsys with --nsys-use."),
        None => {}
    }
    line + &about_raw_captures(record)
}
