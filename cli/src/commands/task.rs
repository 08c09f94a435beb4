//! The hidden subcommand that the tasks of an analysis with `--srun` run.

use anyhow::{Result, bail};
use slurm_nsys_analysis::convert::Conversion;
use slurm_nsys_analysis::engine::{Work, serve};
use slurm_nsys_analysis::summary::Reading;
use slurm_nsys_analysis::timeline::Drawing;
use std::path::Path;
use std::process::ExitCode;

pub fn run(work: &str, directory: &Path) -> Result<ExitCode> {
    match work {
        Reading::NAME => serve::<Reading>(directory)?,
        Drawing::NAME => serve::<Drawing>(directory)?,
        Conversion::NAME => serve::<Conversion>(directory)?,
        _ => bail!("this release of slurm-nsys does not know the work that the step has for it."),
    }
    Ok(ExitCode::SUCCESS)
}
