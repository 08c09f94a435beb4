//! `slurm-nsys list` shows the runs below a directory. See docs/runs.md.

use super::nsys_arguments::say;
use crate::stdout;
use anyhow::{Context, Result};
use slurm_nsys_analysis::catalogue::{self, Detail, MAX_DEPTH, MAX_DIRECTORIES};
use slurm_nsys_analysis::show;
use slurm_nsys_analysis::text::shown;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder to search
    #[arg(value_name = "DIR", default_value = ".")]
    directory: PathBuf,
    /// Print the runs as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Arguments { directory, json }: &Arguments) -> Result<ExitCode> {
    directory
        .read_dir()
        .with_context(|| format!("cannot search the folder {}", shown(directory)))?;
    let found = catalogue::below(directory, Detail::All);
    let printed = stdout::write_with(|out| match json {
        true => show::list::write_json(out, &found),
        false if found.runs.is_empty() => Ok(()),
        false => show::list::write(out, &found, stdout::size().map(|(_, columns)| columns)),
    });
    printed.context("cannot print the list")?;
    if found.is_cut_short {
        say(&format!(
            "only the nearest {MAX_DIRECTORIES} folders were searched. Name one that is nearer \
             to the runs."
        ));
    } else if found.runs.is_empty() {
        say(&format!(
            "there is no run in {}, or up to {MAX_DEPTH} levels below it.",
            shown(directory)
        ));
    }
    Ok(ExitCode::SUCCESS)
}
