//! `slurm-nsys policy`.

use anyhow::{Context, Result};
use slurm_nsys_policy::file::{self, Policy};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Validate a policy file
    Check {
        /// A draft to check [default: the node's policy, with its owner and mode]
        file: Option<PathBuf>,
    },
}

pub fn run(command: Command) -> Result<ExitCode> {
    let Command::Check { file } = command;
    let path = file.unwrap_or_else(|| file::PATH.into());
    match load(&path).with_context(|| path.display().to_string())? {
        Some(_) => println!("{}: valid", path.display()),
        None => println!("{}: there is none, so nothing is granted", path.display()),
    }
    Ok(ExitCode::SUCCESS)
}

fn load(path: &Path) -> Result<Option<Policy>, file::Error> {
    let text =
        if path == Path::new(file::PATH) { file::read_installed()? } else { Some(file::read_text(File::open(path)?)?) };
    text.as_deref().map(Policy::parse).transpose()
}
