//! `slurm-nsys summary`: one view of all ranks. See docs/summary.md.

mod absent;
mod cache;
pub mod digest;
mod empty;
pub mod export;
pub mod inputs;
mod merge;
mod model;
mod read;
mod show;
mod warnings;

use crate::{children, parallel};
use anyhow::Result;
use std::io::{self, BufWriter, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Arguments {
    /// Report folders, or .nsys-rep, .qdstrm and .sqlite files
    #[arg(required = true, value_name = "DIR|FILE")]
    paths: Vec<PathBuf>,
    /// Print everything as JSON
    #[arg(long, group = "format")]
    json: bool,
    /// Print everything as CSV
    #[arg(long, group = "format")]
    csv: bool,
    /// Also write one page with sortable tables and charts
    #[arg(long, group = "format", value_name = "FILE")]
    html: Option<PathBuf>,
    /// Rows of each table on the screen [default: as many as fit]
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// Reports to work on at once [default: one for each CPU, at most 8]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// The nsys that converts and exports [default: those of the policy, then that on PATH, until
    /// one can]
    #[arg(long, value_name = "NAME|PATH")]
    nsys_use: Option<String>,
    /// Give up on an export that makes no progress for this long
    #[arg(long, value_name = "SECONDS", default_value_t = children::DEFAULT_TIMEOUT)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    if let Some(page) = &arguments.html {
        show::html::check_target(page)?;
    }
    let found = inputs::find(&arguments.paths)?;
    let manifests = found.ranks.iter().filter_map(|rank| rank.manifest.as_ref());
    let timeout = Duration::from_secs(arguments.timeout);
    let exporter = export::Exporter::new(arguments.nsys_use.as_deref(), manifests, timeout)?;
    children::clean_up_on_signal()?;

    let ranks = found.ranks.iter().enumerate();
    let captures: Vec<_> = ranks
        .flat_map(|(index, rank)| rank.captures.iter().map(move |one| (index, one)))
        .collect();
    let mut merger = merge::Merger::new(&found);
    parallel::for_each(
        "Reading reports",
        &captures,
        arguments.jobs,
        |(_, capture)| exporter.digest(capture),
        |(rank, capture), digest| merger.add(*rank, capture, digest),
    );
    drop(exporter);
    let summary = merger.finish();

    let mut out = BufWriter::new(io::stdout().lock());
    let printed = if arguments.json {
        show::json::write(&mut out, &summary)
    } else if arguments.csv {
        show::csv::write(&mut out, &summary)
    } else {
        show::screen::write(&mut out, &summary, arguments.top.map(NonZeroUsize::get))
    };
    let printed = printed.and_then(|()| out.flush());
    if let Some(page) = &arguments.html {
        show::html::save(page, &summary)?;
    }
    match printed {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            anyhow::bail!("cannot print the summary: {error}")
        }
        _ => Ok(ExitCode::from(u8::from(summary.lacks_a_report()))),
    }
}
