//! `slurm-nsys convert` turns raw captures into reports beside them. See docs/reports.md.

use super::nsys_arguments::{NsysArguments, chooser};
use crate::stdout;
use anyhow::Result;
use slurm_nsys_analysis::cleanup;
use slurm_nsys_analysis::convert::{self, Outcome};
use slurm_nsys_analysis::text::shown_in_full;
use slurm_nsys_protocol::text::clean;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

const JOBS_HELP: &str =
    "Captures to convert at once, here or in each task [default: one for each CPU, here at most 8]";
const NSYS_USE_HELP: &str =
    "The nsys whose importer converts [default: one of the release that made the capture]";
const TIMEOUT_HELP: &str = "Give up on a conversion that makes no progress for this long";

#[derive(clap::Args)]
#[command(mut_arg("jobs", |option| option.help(JOBS_HELP)))]
#[command(mut_arg("nsys_use", |option| option.help(NSYS_USE_HELP)))]
#[command(mut_arg("timeout", |option| option.help(TIMEOUT_HELP)))]
pub struct Arguments {
    /// Folders, jobs such as 123, 123.0 or 9_2, or .qdstrm files [default: the newest run here]
    #[arg(value_name = "RUN")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    nsys: NsysArguments,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let captures = convert::find_raw_captures(&chooser().resolve_all(&arguments.paths)?)?;
    if captures.is_empty() {
        stdout::note("slurm-nsys: there is no raw capture to convert.");
    }
    cleanup::clean_up_on_signal()?;
    let mut has_failed = false;
    convert::convert_all(&captures, &arguments.nsys.engine(), |outcome| {
        has_failed |= outcome.report.is_err() || outcome.manifest_error.is_some();
        print(&outcome);
    })?;
    Ok(ExitCode::from(u8::from(has_failed)))
}

/// Prints the path of a report to stdout, and all else to stderr. Errors are ignored, so that a
/// closed pipe does not end the other conversions.
fn print(outcome: &Outcome) {
    let warn = |text: String| {
        let raw = shown_in_full(outcome.raw);
        let _ = writeln!(io::stderr(), "slurm-nsys: {raw}: {}", clean(&text, 2000));
    };
    if let Some(reason) = &outcome.reason_to_keep {
        warn(format!("it has a report, and is kept: {reason}"));
    }
    if let Some(error) = &outcome.manifest_error {
        warn(format!("its manifest was not updated: {error:#}."));
    }
    match &outcome.report {
        Ok(report) => drop(writeln!(io::stdout(), "{}", shown_in_full(report))),
        Err(reason) => warn(format!("not converted: {reason}")),
    }
}
