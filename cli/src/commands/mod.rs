//! The `slurm-nsys` command. Exit status 0: fine; 1: a problem was found; 2: usage.

mod capture;
#[cfg(test)]
mod completion_tests;
mod explain;
mod leases;
#[cfg(test)]
mod manual_tests;
pub mod policy;

use anyhow::Context;
use clap::Parser;
use slurm_nsys_node::control::ControlCommand;
use std::process::ExitCode;

/// Profile Slurm jobs with NVIDIA Nsight Systems. To profile, add --nsys to srun, sbatch or salloc.
#[derive(Parser)]
#[command(name = "slurm-nsys", version)]
enum Command {
    /// Say what would work on this node, what would not, and the fix; exit 1 if there is a problem
    Doctor(crate::doctor::Options),
    /// Profile a built-in workload through Slurm, and check its reports; exit 1 if a check fails
    Selftest(crate::selftest::Arguments),
    /// Show what the reports of all ranks hold, on one screen; exit 1 if one is missing or
    /// unreadable
    Summary(slurm_nsys_analysis::summary::Arguments),
    /// Turn raw captures (.qdstrm) into reports beside them; exit 1 if one cannot be converted
    Convert(slurm_nsys_analysis::convert::Arguments),
    /// Open a capture on all ranks of a job of yours that runs with --nsys-capture=manual
    Start {
        #[arg(value_name = "JOB[.STEP]")]
        target: capture::Target,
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
}

fn libexec() -> anyhow::Result<std::path::PathBuf> {
    Ok(std::env::current_exe()?
        .ancestors()
        .nth(2)
        .context("cannot find the installation")?
        .join("libexec/slurm-nsys"))
}

pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Doctor(options) => crate::doctor::run(&options),
        Command::Selftest(arguments) => {
            libexec().and_then(|folder| crate::selftest::run(&arguments, folder.join("workload")))
        }
        Command::Summary(arguments) => slurm_nsys_analysis::summary::run(&arguments),
        Command::Convert(arguments) => slurm_nsys_analysis::convert::run(&arguments),
        Command::Start { target } => capture::run(ControlCommand::Start, &target),
        Command::Stop { target } => capture::run(ControlCommand::Stop, &target),
        Command::Policy(command) => policy::run(command),
        Command::Status { json } => leases::status(json),
        Command::Restore => leases::restore(),
    };
    result.unwrap_or_else(|error| {
        eprintln!("slurm-nsys: {error:#}");
        ExitCode::FAILURE
    })
}
