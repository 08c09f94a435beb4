//! `slurm-nsys doctor` says what would work on this node, what would not, and the fix. See
//! docs/doctor.md.
//!
//! [`examine`] runs all probes at once and collects their facts within two seconds. [`diagnose`]
//! turns those facts into findings, without touching the node, and [`report`] prints them. Most
//! other modules cover one subject, with a function that gathers its facts and one that judges
//! them.
//!
//! A new check needs an id in [`finding`], a probe in [`examine`] unless the facts are there
//! already, a call in [`diagnose`], and a row in docs/doctor.md. Root may run the doctor with a user's environment, so when it is root, a probe must not open or run a path that a variable names.

mod caller;
mod context;
mod diagnose;
mod engines;
mod examine;
mod finding;
mod gpus;
mod grants;
mod installation;
mod julia;
mod launcher;
mod leases;
mod metrics;
mod nsys;
mod options;
mod perf;
mod plugin;
mod plugstack;
mod policy_file;
mod probe;
mod processes;
mod report;
mod scratch;
mod slurm;
mod sudo;

use crate::stdout;
use anyhow::Result;
use context::Context;
use finding::State;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use slurm_nsys_node::sys;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    #[arg(long = gpus::LIST_FLAG, hide = true)]
    list_gpus: bool,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    if arguments.list_gpus {
        stdout::write(&format!("\n{}\n", serde_json::to_string(&gpus::list())?))?;
        return Ok(ExitCode::SUCCESS);
    }
    // The context is leaked because a probe that hangs keeps using it until the process ends.
    let context: &'static Context = Box::leak(Box::new(Context::new()?));
    sys::reset_sigchld();
    // These signals are held back until the probes have ended their programs and removed their
    // directory.
    let mask = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP])
        .thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let facts = examine::examine(context);
    mask.thread_set_mask()?;

    let report = diagnose::diagnose(context, &facts);
    let text = if arguments.json {
        serde_json::to_string_pretty(&report)? + "\n"
    } else {
        report.text(stdout::size().map(|(_, columns)| columns))
    };
    stdout::write(&text)?;
    Ok(ExitCode::from(u8::from(report.state == State::Problem)))
}
