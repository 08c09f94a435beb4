//! `slurm-nsys policy`.

use super::explain;
use anyhow::{Context, Result};
use slurm_nsys_policy::decision::JobFacts;
use slurm_nsys_policy::file::{self, Policy};
use slurm_nsys_policy::trust::{self, Flaw};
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
        (_, None) => println!("{}: there is none, so nothing is granted", path.display()),
        (_, Some(policy)) => {
            println!("{}: valid", path.display());
            warnings(&policy)
                .iter()
                .for_each(|warning| println!("warning: {warning}"));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn load(path: &Path) -> Result<Option<Policy>, file::Error> {
    let text = if path == Path::new(file::PATH) {
        file::read_installed()?
    } else {
        Some(file::read_text(File::open(path)?)?)
    };
    text.as_deref().map(Policy::parse).transpose()
}

/// What would go wrong on this host. The file may be meant for another, so none of it is an error.
pub fn warnings(policy: &Policy) -> Vec<String> {
    let (mut warnings, names) = (Vec::new(), Err::<JobFacts, _>(String::new()));
    let mut matches_all = None;
    for (rule, number) in policy.rules.iter().zip(1..) {
        let unknown = [rule.uids(&names), rule.gids(&names)]
            .into_iter()
            .flatten()
            .filter_map(Result::err);
        warnings.extend(unknown.map(|why| {
            format!("rule {number}: {why} on this host, which blocks this rule and all later ones")
        }));
        warnings.extend(matches_all.map(|earlier| {
            format!("rule {number} is never tried, since rule {earlier} matches every job")
        }));
        if [&rule.users, &rule.groups, &rule.accounts, &rule.partitions]
            .iter()
            .all(|names| names.is_none())
            && rule.nodes.is_none()
        {
            matches_all.get_or_insert(number);
        }
    }
    let programs = [
        Some(policy.dcgmi().into()),
        Some(policy.squeue().into()),
        policy.nvml_library(),
    ];
    for flaw in programs
        .iter()
        .flatten()
        .filter_map(|path| trust::check_program(path).err())
    {
        warnings.extend(
            (flaw.flaw != Flaw::Missing)
                .then(|| format!("{flaw}, so the helper will not run what lies there")),
        );
    }
    warnings
}
