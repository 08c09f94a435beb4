//! Parses the command line, and runs a subcommand.
//!
//! The doc comments on types that derive from clap are the text of `--help`.

mod capture;
#[cfg(test)]
mod completion_tests;
mod convert;
mod diff;
mod explain;
mod leases;
mod list;
#[cfg(test)]
mod manual_tests;
mod nsys_arguments;
mod policy;
mod relays;
mod scope_arguments;
mod summary;
mod task;
mod timeline;

use crate::stdout;
use crate::{doctor, selftest};
use clap::Parser;
use slurm_nsys_analysis::engine::TASK_COMMAND;
use slurm_nsys_node::control::ControlCommand;
use slurm_nsys_protocol::duration::Seconds;
use std::path::PathBuf;
use std::process::ExitCode;

/// Profile Slurm jobs with NVIDIA Nsight Systems. To profile, add --nsys to srun, sbatch or salloc.
#[derive(Parser)]
#[command(name = "slurm-nsys", version)]
enum Command {
    /// Say what would work on this node, what would not, and the fix; exit 1 if there is a problem
    Doctor(doctor::Arguments),
    /// Profile a built-in workload through Slurm, and check its reports; exit 1 if a check fails
    Selftest(selftest::Arguments),
    /// List the runs in and below a folder, the newest first
    List(list::Arguments),
    /// Say why a job was slow, from the reports of all ranks; exit 1 if one is missing or
    /// unreadable
    Summary(summary::Arguments),
    /// Write all ranks into one trace for Perfetto; exit 1 if a report is missing or unreadable
    Timeline(timeline::Arguments),
    /// Say what changed between two runs, for each iteration; exit 1 above --fail-above
    Diff(diff::Arguments),
    /// Turn raw captures (.qdstrm) into reports beside them; exit 1 if one cannot be converted
    Convert(convert::Arguments),
    /// Open a capture on all ranks of a job of yours that runs with --nsys-capture=manual
    Start {
        #[arg(value_name = "JOB[.STEP]")]
        target: capture::Target,
        /// Open it at one moment on all ranks, close it after this long, such as 30s or 2m, and
        /// print the reports
        #[arg(long = "for", value_name = "TIME", value_parser = capture::window)]
        window: Option<Seconds>,
    },
    /// Close the capture on all ranks of a job of yours, and print the reports; the job runs on
    Stop {
        #[arg(value_name = "JOB[.STEP]")]
        target: capture::Target,
    },
    /// Work with the operators' policy file
    #[command(subcommand)]
    Policy(policy::Command),
    /// Show this node's leases (as root); exit 1 if an undo is due
    Status {
        #[arg(long)]
        json: bool,
    },
    /// Undo all of this node's leases now (as root)
    Restore,
    #[command(name = TASK_COMMAND, hide = true)]
    Task { work: String, directory: PathBuf },
}

/// Runs the subcommand that the process's arguments name, and returns the exit status.
pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Doctor(arguments) => doctor::run(&arguments),
        Command::Selftest(arguments) => selftest::run(&arguments),
        Command::Summary(arguments) => summary::run(&arguments),
        Command::List(arguments) => list::run(&arguments),
        Command::Timeline(arguments) => timeline::run(&arguments),
        Command::Diff(arguments) => diff::run(&arguments),
        Command::Task { work, directory } => task::run(&work, &directory),
        Command::Convert(arguments) => convert::run(&arguments),
        Command::Start { target, window } => capture::run(ControlCommand::Start, &target, window),
        Command::Stop { target } => capture::run(ControlCommand::Stop, &target, None),
        Command::Policy(command) => policy::run(command),
        Command::Status { json } => leases::status(json),
        Command::Restore => leases::restore(),
    };
    result.unwrap_or_else(|error| {
        stdout::note(&format!("slurm-nsys: {error:#}"));
        ExitCode::FAILURE
    })
}
