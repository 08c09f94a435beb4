//! The options that all subcommands share which run nsys on captures.

use slurm_nsys_analysis::Options;
use std::num::NonZeroUsize;
use std::time::Duration;

// The help here speaks of exports. `convert` replaces it with its own.
#[derive(clap::Args)]
pub struct NsysArguments {
    /// Reports to work on at once [default: one for each CPU, at most 8]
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
}

impl NsysArguments {
    pub fn options(&self) -> Options {
        Options {
            jobs: self.jobs,
            nsys_use: self.nsys_use.clone(),
            timeout: Duration::from_secs(self.timeout),
        }
    }
}
