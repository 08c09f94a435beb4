//! `slurm-nsys summary` shows the reports of all ranks in one view. See docs/summary.md.

use super::nsys_arguments::{NsysArguments, chooser, say};
use super::scope_arguments::ScopeArguments;
use crate::stdout;
use anyhow::{Context, Result};
use slurm_nsys_analysis::{cleanup, input, show, summary, text};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// Folders, jobs such as 123, 123.0 or 9_2, or .nsys-rep, .qdstrm and .sqlite files [default: the
    /// newest run here]
    #[arg(value_name = "RUN")]
    paths: Vec<PathBuf>,
    /// Print everything as JSON
    #[arg(long, group = "format")]
    json: bool,
    /// Print everything as CSV
    #[arg(long, group = "format")]
    csv: bool,
    /// Also write one page with the findings, pictures and sortable tables
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Rows of each table on the screen [default: as many as fit]
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    #[command(flatten)]
    scope: ScopeArguments,
    #[command(flatten)]
    nsys: NsysArguments,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let scope = arguments.scope.scope().unwrap_or_else(|error| error.exit());
    if let Some(page) = &arguments.html {
        show::html::check_target(page)?;
    }
    let inputs = input::find_chosen(&chooser().resolve_all(&arguments.paths)?)?;
    cleanup::clean_up_on_signal()?;
    let summary = summary::summarise(&inputs, &arguments.nsys.engine(), &scope)?;

    let printed = stdout::write_with(|out| {
        if arguments.json {
            show::json::write(out, &summary)
        } else if arguments.csv {
            show::csv::write(out, &summary)
        } else {
            let top = arguments.top.map(NonZeroUsize::get);
            show::screen::write(out, &summary, top, stdout::size())
        }
    });
    // CSV has no place for notes.
    let pooled = summary
        .notes
        .iter()
        .find(|note| note.starts_with(summary::POOLED));
    if let Some(note) = pooled.filter(|_| arguments.csv) {
        say(note);
    }
    // The page is saved even if printing has failed.
    if let Some(page) = &arguments.html {
        show::html::save(page, &summary)?;
        stdout::note(&format!("Wrote {}", text::shown(page)));
    }
    printed.context("cannot print the summary")?;
    Ok(ExitCode::from(u8::from(summary.lacks_a_report())))
}
