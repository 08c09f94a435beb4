//! `slurm-nsys policy` checks a policy file, or explains what it grants.

use super::explain;
use crate::policy_check;
use crate::stdout;
use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use slurm_nsys_policy::file::{self, Policy};
use std::fs::File;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Validate a policy file
    Check {
        /// A draft to check [default: the node's policy, with its owner and mode]
        file: Option<PathBuf>,
    },
    /// Show which rule matches a job, and what it grants
    Explain {
        /// A draft to try [default: the node's policy]
        file: Option<PathBuf>,
        #[command(flatten)]
        job: explain::Job,
    },
}

pub fn run(command: Command) -> Result<ExitCode> {
    let (Command::Check { file } | Command::Explain { file, .. }) = &command;
    let path = file.as_deref().unwrap_or(Path::new(file::PATH));
    let policy = load(path).with_context(|| path.display().to_string())?;
    match (&command, policy) {
        (Command::Explain { job, .. }, policy) => {
            return explain::run(&policy.unwrap_or_default(), job);
        }
        (_, None) => stdout::line(&format!(
            "{}: there is none, so nothing is granted",
            path.display()
        ))?,
        (_, Some(policy)) => {
            stdout::line(&format!("{}: valid", path.display()))?;
            for warning in policy_check::warnings(&policy)
                .into_iter()
                .chain(policy_check::about_sweeper())
            {
                stdout::line(&format!("warning: {warning}"))?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn load(path: &Path) -> Result<Option<Policy>, file::Error> {
    let text = if path == Path::new(file::PATH) {
        file::read_installed()?
    } else {
        Some(read_draft(path)?)
    };
    text.as_deref().map(Policy::parse).transpose()
}

/// Reads a file or a pipe, without waiting for a FIFO to get a writer.
fn read_draft(path: &Path) -> Result<String, file::Error> {
    let draft = File::options()
        .read(true)
        .custom_flags(OFlag::O_NONBLOCK.bits())
        .open(path)?;
    fcntl(&draft, FcntlArg::F_SETFL(OFlag::empty())).map_err(std::io::Error::from)?;
    let text = file::read_text(&draft)?;
    if text.is_empty() && draft.metadata()?.file_type().is_fifo() {
        return Err(file::Error::EmptyFifo);
    }
    Ok(text)
}
