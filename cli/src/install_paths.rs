//! Finds the installation that this command belongs to.

use anyhow::{Context, Result};
use std::path::PathBuf;

/// The directory of the other programs, relative to the prefix.
pub const LIBEXEC: &str = "libexec/slurm-nsys";

/// Returns the prefix under which this command is installed as `bin/slurm-nsys`.
pub fn prefix() -> Result<PathBuf> {
    let command = std::env::current_exe()?;
    Ok(command
        .ancestors()
        .nth(2)
        .context("cannot find the installation")?
        .into())
}

pub fn libexec() -> Result<PathBuf> {
    Ok(prefix()?.join(LIBEXEC))
}
