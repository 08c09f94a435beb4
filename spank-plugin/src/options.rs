//! Describes our options to Slurm, and keeps the values that Slurm passes back.

use slurm_nsys_protocol::options::{Opt, RawOptions};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Only the thread that runs the hooks takes this lock, so a fork never copies it while it is held.
static GIVEN: Mutex<RawOptions> = Mutex::new(RawOptions::new());

/// Returns the options that Slurm has passed to this process so far.
pub fn given() -> MutexGuard<'static, RawOptions> {
    GIVEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether an option takes a value. The numbers are those of `has_arg` in `getopt_long`.
#[derive(Clone, Copy)]
pub enum Takes {
    Nothing = 0,
    Value = 1,
    OptionalValue = 2,
}

/// An option as `srun --help` shows it.
pub struct Usage {
    pub takes: Takes,
    /// The placeholder for the value, such as `DIR`.
    pub value: &'static str,
    pub help: &'static str,
}

pub fn usage(opt: Opt) -> Usage {
    let (takes, value, help) = match opt {
        Opt::Nsys => (
            Takes::OptionalValue,
            "[API,...]",
            "Profile with Nsight Systems, tracing these APIs; 'off' cancels inherited --nsys \
             options",
        ),
        Opt::Ranks => (
            Takes::Value,
            "RANKS",
            "Tasks to profile: all (default), first-per-node, or a list such as 0,4-7",
        ),
        Opt::Output => (
            Takes::Value,
            "DIR",
            "Folder for the reports, with %j %s %x %u %A %a %% (default nsys-%j.%s)",
        ),
        Opt::Capture => (
            Takes::Value,
            "WHEN",
            "When to collect: all (default), cuda-api, nvtx:NAME, time:FROM-[TO] or manual; the \
             program always runs on",
        ),
        Opt::Convert => (
            Takes::Value,
            "step|later",
            "Turn captures into reports in the step, or leave that to 'slurm-nsys summary' or \
             'convert' and free the GPUs sooner",
        ),
        Opt::MaxSize => (
            Takes::Value,
            "SIZE",
            "End collection before a rank's capture passes this size, such as 2G; the program \
             runs on",
        ),
        Opt::Sample => (
            Takes::Value,
            "SCOPE",
            "CPU sampling: none, user (default), kernel or system",
        ),
        Opt::GpuMetrics => (
            Takes::OptionalValue,
            "[HZ]",
            "Collect the GPUs' hardware metrics, at this frequency",
        ),
        Opt::Python => (
            Takes::Nothing,
            "",
            "Sample Python's stacks, and trace forked children such as data loaders",
        ),
        Opt::Use => (
            Takes::Value,
            "NAME|PATH",
            "An nsys install that the site names, or the path of your own",
        ),
        Opt::Args => (
            Takes::Value,
            "FLAGS",
            "More flags for 'nsys profile', split as a shell would",
        ),
        Opt::Batch => (
            Takes::Nothing,
            "",
            "With sbatch: profile the batch script itself, not the steps in it",
        ),
        Opt::Strict => (
            Takes::Nothing,
            "",
            "Fail the task if any part of the request cannot be met",
        ),
    };
    Usage { takes, value, help }
}
