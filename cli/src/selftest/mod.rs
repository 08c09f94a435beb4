//! `slurm-nsys selftest` profiles a known workload through Slurm, and checks the reports. See
//! docs/selftest.md.
//!
//! [`steps`] runs the job and writes a [`record`]. [`evidence`] loads that record and the reports,
//! [`checks`] judges them, and [`results`] prints the verdicts. Only the first of these needs Slurm
//! or a GPU.

mod checks;
mod evidence;
mod record;
mod results;
mod srun;
mod steps;

use crate::{install_paths, stdout};
use anyhow::{Context, Result, bail};
use checks::Verdict;
use evidence::Evidence;
use nix::sys::signal::SigmaskHow;
use results::Results;
use slurm_nsys_analysis::cleanup;
use std::ffi::OsString;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// Work in this new folder, and keep it even if all checks pass
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Run no job, and judge the reports in a folder that an earlier selftest kept
    #[arg(long, value_name = "DIR", conflicts_with = "keep")]
    judge: Option<PathBuf>,
    /// Options for srun, such as --gpus=1, --partition=gpu or --nsys-use=NAME
    #[arg(last = true, value_name = "SRUN_OPTIONS")]
    srun_options: Vec<OsString>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let workload = install_paths::libexec()?.join("workload");
    slurm_nsys_node::sys::reset_sigchld();
    // These signals are held back until the job is given back and the directory is removed.
    let earlier_mask = cleanup::termination_signals().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let mut temporary = None;
    let directory = match (&arguments.judge, &arguments.keep) {
        (Some(kept), _) => kept.clone(),
        (None, Some(new)) => {
            let made = DirBuilder::new().mode(0o700).create(new);
            made.with_context(|| {
                format!(
                    "--keep needs a new folder, and {} cannot be made",
                    new.display()
                )
            })?;
            std::path::absolute(new)?
        }
        (None, None) => {
            let made =
                cleanup::private_directory(&std::env::current_dir()?, "slurm-nsys-selftest-");
            let made = made.context(
                "run the selftest in a folder that you can write and that the nodes share",
            )?;
            temporary.insert(made).path().into()
        }
    };
    if arguments.judge.is_none() {
        let steps = steps::Steps::new(workload, &directory, &arguments.srun_options)?;
        steps.run()?;
        if steps.is_interrupted() {
            drop(temporary);
            earlier_mask.thread_set_mask()?;
            bail!("the selftest was interrupted");
        }
    }

    cleanup::clean_up_on_signal()?;
    let evidence = Evidence::gather(&directory, nsys_use(&arguments.srun_options))?;
    let checks = checks::run(&evidence);
    let has_failed = checks.iter().any(|check| check.result == Verdict::Failed);
    if let Some(temporary) = &mut temporary {
        temporary.disable_cleanup(has_failed);
    }
    let kept = (has_failed || temporary.is_none()).then_some(directory.as_path());
    let results = Results::new(checks, &evidence, kept);
    let text = if arguments.json {
        serde_json::to_string_pretty(&results)? + "\n"
    } else {
        results.text()
    };
    stdout::write(&text).context("cannot print the results")?;
    Ok(ExitCode::from(u8::from(has_failed)))
}

/// Returns the value of the last `--nsys-use` among the options for srun.
fn nsys_use(options: &[OsString]) -> Option<&str> {
    let words: Vec<&str> = options.iter().filter_map(|word| word.to_str()).collect();
    (0..words.len())
        .rev()
        .find_map(|at| match words[at].strip_prefix("--nsys-use")? {
            "" => words.get(at + 1).copied(),
            rest => rest.strip_prefix('='),
        })
}
