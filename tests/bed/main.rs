//! `tests/cluster`: a throw-away Slurm cluster in private namespaces.
//!
//! It runs three times over: as the caller to build, as root to prepare the host's side,
//! and as the first process inside the namespaces, or as a service inside the VM.

mod cache;
mod cgroup;
mod daemons;
mod files;
mod gpus;
mod guest;
mod host;
mod inside;
mod mounts;
mod process;
mod relay;
mod stage;
mod vm;

use clap::{Parser, ValueEnum};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

/// Builds and installs this tree into a throw-away cluster with nodes n1 and n2, runs
/// COMMAND there (a shell if none), and removes everything.
#[derive(Parser)]
#[command(name = "tests/cluster", bin_name = "tests/cluster")]
pub struct Options {
    #[arg(long, default_value = "24.11", value_parser = ["22.05", "24.11", "26.05"])]
    slurm: String,
    /// From 2024.3 on, this needs micromamba; 2026.1 adds julia
    #[arg(long, default_value = "2023.4", value_parser = ["2022.4", "2023.4", "2024.3", "2025.1", "2025.3", "2026.1"])]
    nsys: String,
    /// Install this policy instead of the shipped one
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// What the nodes' perf_event_paranoid reads; outside a VM the kernel keeps the host's level
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    paranoid: Option<i32>,
    /// Give each node eight make-believe GPUs
    #[arg(long, value_parser = ["a100", "h100", "mig"], default_value_if("cuda", "true", "a100"))]
    gpus: Option<String>,
    /// Add julia and the real libcuda and cuBLAS, which find no GPU; implies --gpus, and needs
    /// micromamba
    #[arg(long, conflicts_with = "vm")]
    cuda: bool,
    /// Add PyTorch for CPUs in /opt/torch; needs micromamba
    #[arg(long, conflicts_with = "vm")]
    torch: bool,
    /// One node in a virtual machine, with real systemd, cgroup v2 and sysctl
    #[arg(long)]
    vm: bool,
    /// Make that machine an arm64 one, with Slurm 24.11 and nsys 2023.4; needs micromamba
    #[arg(long, requires = "vm", conflicts_with_all = ["slurm", "nsys"])]
    arm: bool,
    /// Start no Slurm; srun is a stand-in that starts the runner for one task
    #[arg(long, conflicts_with = "vm")]
    no_slurm: bool,
    /// Only download what such a cluster needs
    #[arg(long)]
    download_only: bool,
    /// Run COMMAND as root instead of user1
    #[arg(long)]
    root: bool,
    /// COMMAND names a program of the host: copy it into the cluster
    #[arg(long)]
    carry: bool,
    /// Copy this directory to /opt/packages; outside a VM, add the rpm command
    #[arg(long, value_name = "DIR")]
    packages: Option<PathBuf>,
    #[arg(long, hide = true, default_value = "build")]
    phase: Phase,
    /// The installed tree, from the first phase.
    #[arg(long, hide = true, default_value = ".")]
    staged: PathBuf,
    /// Where downloads are kept
    #[arg(
        long,
        value_name = "DIR",
        default_value = "/var/cache/slurm-nsys-tests"
    )]
    cache: PathBuf,
    #[arg(last = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Phase {
    Build,
    Host,
    Inside,
    Guest,
}

/// Exit status when the cluster itself fails, as for `env` and `timeout`.
const FAILED: u8 = 125;

fn main() -> ExitCode {
    let options = <Options as clap::CommandFactory>::command()
        .args_override_self(true)
        .get_matches();
    let options = <Options as clap::FromArgMatches>::from_arg_matches(&options)
        .unwrap_or_else(|error| error.exit());
    let status = match options.phase {
        Phase::Build => host::build(&options),
        Phase::Host => host::run(&options),
        Phase::Inside => inside::run(&options),
        Phase::Guest => guest::run(&options),
    };
    ExitCode::from(status.unwrap_or_else(|error| {
        eprintln!("cluster: {error:#}");
        FAILED
    }))
}
