//! `tests/parallel` runs test targets, or the parts of one suite, side by side.
//!
//! Most end-to-end tests wait more than they compute, so even two cores carry several clusters.
//!
//! ```sh
//! tests/parallel commands --jobs=2 'make e2e' 'make cuda' 'make vm'
//! ```

mod pool;
mod suite;

use anyhow::{Result, ensure};
use clap::Parser;
use pool::Job;
use std::num::NonZeroUsize;
use std::process::{Command, ExitCode};

#[derive(Parser)]
#[command(name = "tests/parallel", bin_name = "tests/parallel")]
enum Arguments {
    /// Run every shell command, even after a failure, and list their times and results
    Commands {
        /// How many run at once; they start in the order given
        #[arg(long)]
        jobs: NonZeroUsize,
        #[arg(required = true)]
        commands: Vec<String>,
    },
    /// Split the end-to-end tests over several clusters; cargo uses this as its runner
    Suite(suite::Options),
}

fn shell_job(script: String) -> Job {
    let mut command = Command::new("sh");
    // The variables of a make above us must not override those of the command.
    command.args(["-c", &script]).env_remove("MAKEFLAGS");
    command.env_remove("MAKELEVEL");
    Job {
        name: script,
        command,
        has_set_up: false,
    }
}

/// Has sudo ask for the password now, so that several clusters do not ask at once.
fn authenticate() -> Result<()> {
    if !nix::unistd::geteuid().is_root() {
        let prompt = "[sudo] the throw-away clusters need root. Password for %p: ";
        let status = Command::new("sudo").args(["-p", prompt, "true"]).status()?;
        ensure!(status.success(), "the clusters need root, and sudo failed");
    }
    Ok(())
}

/// Returns whether every job passed.
fn run(arguments: Arguments) -> Result<bool> {
    authenticate()?;
    Ok(match arguments {
        Arguments::Commands { jobs, commands } => {
            pool::run(commands.into_iter().map(shell_job).collect(), jobs.get())
        }
        Arguments::Suite(options) => {
            let jobs = suite::jobs(&options)?;
            let at_once = jobs.len();
            pool::run(jobs, at_once)
        }
    })
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("parallel: {error:#}");
            ExitCode::FAILURE
        }
    }
}
