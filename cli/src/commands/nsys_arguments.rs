//! The options that all subcommands share which run nsys on captures.

use crate::stdout;
use slurm_nsys_analysis::Options;
use slurm_nsys_analysis::catalogue::Chooser;
use slurm_nsys_analysis::engine::Engine;
use slurm_nsys_protocol::text::clean;
use std::env;
use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Duration;

// The help here speaks of exports. `convert` replaces it with its own.
#[derive(clap::Args)]
pub struct NsysArguments {
    /// Reports to work on at once, here or in each task [default: one for each CPU, here at most 8]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// The nsys that converts and exports [default: those of the policy, then that on PATH, until
    /// one can]
    #[arg(long, value_name = "NAME|PATH")]
    nsys_use: Option<String>,
    /// Give up on an export that makes no progress for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
    /// Have a Slurm step do the work, with these options of srun, as in --srun="-n 64 -p cpu"
    #[arg(long, value_name = "OPTIONS", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "", value_parser = srun_options)]
    srun: Option<SrunOptions>,
}

#[derive(Clone)]
struct SrunOptions(Vec<String>);

fn srun_options(text: &str) -> Result<SrunOptions, &'static str> {
    let words = shlex::split(text).ok_or("a quote is not closed")?;
    if words.first().is_some_and(|first| !first.starts_with('-')) {
        return Err("write options of srun, as in --srun=\"-n 64 -p cpu\"");
    }
    if words.iter().any(|word| word.starts_with("--nsys")) {
        return Err("the step that reads reports is never profiled, so leave --nsys out");
    }
    Ok(SrunOptions(words))
}

/// Prints a line of the analysis.
pub fn say(text: &str) {
    stdout::note(&format!("slurm-nsys: {text}"));
}

/// Returns what chooses runs in and below the working directory.
pub fn chooser() -> Chooser<'static> {
    Chooser::new(Path::new("."), &say)
}

impl NsysArguments {
    pub fn engine(&self) -> Engine {
        Engine {
            options: Options {
                jobs: self.jobs,
                nsys_use: self.nsys_use.clone(),
                timeout: Duration::from_secs(self.timeout),
            },
            srun: self.srun.clone().map(|options| options.0),
            command: env::args_os()
                .map(|word| clean(&word.to_string_lossy(), 4096))
                .collect(),
            runs_ahead: 1.into(),
            say,
        }
    }
}
