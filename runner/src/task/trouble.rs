//! What the user is told when a capture is cut short, or gives no report.

use super::profiler::Profiler;
use super::record::Record;
use super::results::End;
use super::scratch::Scratch;
use super::waiter::Reason;
use crate::control::Limit;
use crate::manifest::Exit;
use slurm_nsys_policy::request::{Capture, MAX_RANGES, Request};
use slurm_nsys_policy::text::quote;
use std::path::Path;

pub fn leases_ended(node: &str) -> String {
    format!(
        "the leases on {node} ended before the capture did, by max_lease, a suspension or an operator, so samples or \
         metrics may be missing. Capture less with --nsys-capture, or ask your operators."
    )
}

/// Nothing for an end that the user asked for.
pub fn ended_early(reason: Reason, node: &str, scratch: &Scratch) -> Option<String> {
    let why = match reason {
        Reason::WindowClosed | Reason::Ordered => return None,
        Reason::Terminated => "on SIGTERM".into(),
        Reason::TimeIsUp(Limit::Job) => "ahead of the job's time limit".into(),
        Reason::TimeIsUp(Limit::Step) => "ahead of the step's time limit".into(),
        Reason::TooManyRanges => format!("after {MAX_RANGES} ranges, which is the limit. Choose a rarer range"),
        Reason::ScratchIsFull => format!(
            "as {} on {node} is nearly full. Capture less with --nsys-capture, or set TMPDIR to a larger folder",
            scratch.path().parent()?.display()
        ),
    };
    Some(format!("collection ended {why}. What the program does after that is not captured."))
}

pub fn never_opened(request: &Request, record: &Record, end: End) -> Option<String> {
    let traces_cuda = record.manifest.granted.iter().any(|granted| granted.trace.iter().any(|api| api == "cuda"));
    let why = match &request.capture {
        Capture::All => return None,
        Capture::Time { from, .. } => {
            end.ran_for.filter(|ran_for| ran_for.as_secs() <= from.0.into())?;
            format!("the program ended first, and the window was to open at {} s. Start --nsys-capture earlier", from.0)
        }
        Capture::CudaApi if !traces_cuda => "it takes CUDA tracing, and there was none. Run on a GPU node".into(),
        Capture::CudaApi => "the program did not call cudaProfilerStart. Add that call (in PyTorch \
            torch.cuda.profiler.start(), in Julia CUDA.@profile), or pass --nsys-capture=all"
            .into(),
        Capture::Nvtx(name) => format!(
            "no NVTX range named {} began. Check its spelling and letter case against a report of --nsys-capture=all",
            quote(name)
        ),
        Capture::Manual => format!("nobody ran slurm-nsys start {} while the program ran", record.manifest.job),
    };
    Some(format!("no report, as the window never opened: {why}."))
}

pub fn conversion_command(importer: Option<&Path>, raw: &str) -> String {
    let importer = importer.and_then(Path::to_str).unwrap_or("QdstrmImporter");
    shlex::try_join([importer, "-i", raw]).unwrap_or_default()
}

pub fn failed(profiler: &Profiler, end: End, made_report: bool, raw: &[String], log: Option<String>) -> String {
    let what = match end.nsys {
        None => "hung after the program ended, and was killed".into(),
        Some(_) if end.stop_hung => "hung while it closed a window".into(),
        Some(Exit::Code(0)) if profiler.log().contains("Agent lost") => "lost its agent".into(),
        Some(Exit::Code(0)) if !raw.is_empty() => "could not convert its capture".into(),
        Some(Exit::Code(0)) if end.ran_for.is_none() && end.reason.is_none() => "ended early".into(),
        Some(Exit::Code(0)) => "captured nothing".into(),
        Some(exit) => exit.to_string(),
    };
    let lost = if made_report { "the report may be incomplete" } else { "no report" };
    let mut line = format!("{lost}: nsys {what}{}.", profiler.last_words());
    if end.nsys.is_none() && profiler.may_hang_when_sampling() {
        line += " This release does that at times when it samples: pass --nsys-sample=none.";
    }
    if profiler.log().contains("Unrecognized GPU UUID") {
        line += " 'Unrecognized GPU UUID' means that the trace names a GPU that is missing from nsys's own list. It \
            has been seen on nodes that mix MIG and whole GPUs. No cure is known; naming GPUs by UUID in \
            CUDA_VISIBLE_DEVICES, or a later nsys, may be worth a try.";
    }
    if end.ran_for.is_none() {
        line += " The program runs on.";
    }
    if let Some(raw) = raw.first() {
        let command = conversion_command(profiler.importer().as_deref(), raw);
        line += &format!(" If the raw capture is whole, {command} converts it.");
    }
    if let Some(log) = log {
        line += &format!(" See {log}, or try another nsys with --nsys-use.");
    }
    line
}
