//! The `slurm-nsys` command. Exit status 0: fine; 1: a problem was found; 2: usage.

mod explain;
mod leases;
mod policy;

use clap::Parser;
use std::process::ExitCode;

/// Profile Slurm jobs with NVIDIA Nsight Systems. To profile, add --nsys to srun, sbatch or salloc.
#[derive(Parser)]
#[command(name = "slurm-nsys", version)]
enum Command {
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

pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Policy(command) => policy::run(command),
        Command::Status { json } => leases::status(json),
        Command::Restore => leases::restore(),
    };
    result.unwrap_or_else(|error| {
        eprintln!("slurm-nsys: {error:#}");
        ExitCode::FAILURE
    })
}
