//! The program of the GPU kit. See docs/gpu-kit.md.
//!
//! [`run`] starts a one-node Slurm on the machine with the GPU, runs the workloads, and packs what
//! they left into an [`archive`]. [`judge`] reads that archive on a machine whose nsys can convert.

mod archive;
mod cluster;
mod journal;
mod judge;
mod loopback;
mod machine;
mod run;
mod shell;
mod without_slurm;

use anyhow::{Context, Result};
use clap::Parser;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// Proves slurm-nsys on a machine that has a GPU. With no command, it runs.
#[derive(Parser)]
#[command(
    name = "gpu-kit",
    bin_name = "slurm-nsys-gpu-kit.run",
    args_conflicts_with_subcommands = true
)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// The archive of results to write. It must not exist.
    #[arg(default_value = "gpu-kit-results.tar.gz")]
    results: PathBuf,
    /// The nsys to use [default: that on PATH, else one of Nsight Systems or Nsight Compute in the usual places]
    #[arg(long, global = true, value_name = "PATH")]
    nsys: Option<PathBuf>,
    /// The Python that has PyTorch
    #[arg(long, value_name = "PATH", default_value = "python3")]
    python: String,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Convert and judge an archive of results; exit 1 if a check fails
    Judge { results: PathBuf },
}

fn dispatch() -> Result<ExitCode> {
    let kit = std::env::current_exe()?
        .parent()
        .context("cannot find the kit's folder")?
        .to_owned();
    let name = std::env::args_os().next().unwrap_or_default();
    let words = || std::env::args().skip(1).collect::<Vec<_>>();
    match Path::new(&name).file_name().and_then(|name| name.to_str()) {
        Some("srun") => return without_slurm::srun(&kit, &words()),
        Some("scancel") => return without_slurm::scancel(&words()),
        _ => {}
    }
    let arguments = Arguments::parse();
    match &arguments.command {
        Some(Command::Judge { results }) => judge::judge(&kit, results, arguments.nsys.as_deref()),
        None => run::run(
            &kit,
            &arguments.results,
            arguments.nsys.as_deref(),
            &arguments.python,
        ),
    }
}

fn main() -> ExitCode {
    dispatch().unwrap_or_else(|error| {
        eprintln!("gpu-kit: {error:#}");
        ExitCode::FAILURE
    })
}
