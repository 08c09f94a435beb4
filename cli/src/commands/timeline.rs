//! `slurm-nsys timeline` writes all ranks into one Perfetto trace. See docs/timeline.md.

use super::nsys_arguments::{NsysArguments, chooser};
use super::scope_arguments::ScopeArguments;
use crate::stdout;
use anyhow::Result;
use slurm_nsys_analysis::timeline::{self, DEFAULT_MAX_SLICES, Request};
use slurm_nsys_analysis::{cleanup, input};
use slurm_nsys_job::request::Ranks;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder, a job such as 123, 123.0 or 9_2, or reports [default: the newest run here]
    #[arg(value_name = "RUN")]
    paths: Vec<PathBuf>,
    /// The trace to write. Only an earlier timeline is overwritten
    #[arg(short, long, value_name = "FILE", default_value = "timeline.pftrace")]
    output: PathBuf,
    /// Only these ranks, such as 0,4-7 or first-per-node
    #[arg(long, value_name = "LIST")]
    ranks: Option<Ranks>,
    /// Only the workers with these pids, for ranks that have several, as under torchrun
    #[arg(long, value_name = "PID,...", value_delimiter = ',')]
    pids: Vec<u32>,
    /// Past so many events, keep the workers that the findings name and a typical one
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_SLICES)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    max_slices: u64,
    #[command(flatten)]
    scope: ScopeArguments,
    #[command(flatten)]
    nsys: NsysArguments,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let request = Request {
        output: &arguments.output,
        scope: arguments.scope.scope().unwrap_or_else(|error| error.exit()),
        ranks: arguments.ranks.clone(),
        pids: arguments.pids.clone(),
        max_slices: arguments.max_slices,
    };
    let inputs = input::find_chosen(&chooser().resolve_all(&arguments.paths)?)?;
    cleanup::clean_up_on_signal()?;
    let written = timeline::write(&inputs, &arguments.nsys.engine(), &request)?;
    for line in [&written.headline].into_iter().chain(&written.notes) {
        stdout::line(line)?;
    }
    Ok(ExitCode::from(u8::from(written.lacks_a_report)))
}
