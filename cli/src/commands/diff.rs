//! `slurm-nsys diff` compares two runs. See docs/diff.md.

use super::nsys_arguments::{NsysArguments, chooser, say};
use super::scope_arguments::ScopeArguments;
use crate::stdout;
use anyhow::{Context, Result, ensure};
use slurm_nsys_analysis::diff::{self, saved};
use slurm_nsys_analysis::input::{self, Choice, Inputs};
use slurm_nsys_analysis::summary::{self, Summary};
use slurm_nsys_analysis::{cleanup, show, text};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder, a job such as 123 or 9_2, a report, or a saved summary --json [default: the second
    /// newest run here]
    before: Option<PathBuf>,
    /// The same for the later run [default: the newest run here]
    after: Option<PathBuf>,
    /// Print the comparison as JSON
    #[arg(long)]
    json: bool,
    /// Also write the comparison as one page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Exit 1 if AFTER is slower by more than this, and by more than the noise
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    fail_above: Option<f64>,
    /// Rows of the table on the screen [default: 12]
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    #[command(flatten)]
    scope: ScopeArguments,
    #[command(flatten)]
    nsys: NsysArguments,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim().parse::<f64>().ok();
    number
        .filter(|number| number.is_finite() && *number >= 0.0)
        .ok_or("write a percentage such as 5 or 2.5")
}

enum Source {
    Saved(Box<Summary>),
    Reports(Inputs),
}

impl Source {
    fn open(choice: &Choice) -> Result<Source> {
        Ok(match saved::is_saved_summary(&choice.path) {
            true => Source::Saved(saved::load(&choice.path)?.into()),
            false => Source::Reports(input::find_chosen(std::slice::from_ref(choice))?),
        })
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let scope = arguments.scope.scope().unwrap_or_else(|error| error.exit());
    if let Some(page) = &arguments.html {
        show::html::check_target(page)?;
    }
    let chooser = chooser();
    let before = arguments
        .before
        .as_ref()
        .map_or_else(|| chooser.second_newest(), |own| chooser.resolve(own))?;
    let after = arguments
        .after
        .as_ref()
        .map_or_else(|| chooser.newest(), |own| chooser.resolve(own))?;
    let is_the_same = before.step == after.step
        && before.path.canonicalize().ok() == after.path.canonicalize().ok();
    ensure!(
        !is_the_same || arguments.after.is_some(),
        "{} is itself the newest run. Name the earlier run, or both.",
        text::shown(&before.path)
    );
    // A mistake in the second argument shows before the first is read.
    let sources = [Source::open(&before)?, Source::open(&after)?];
    cleanup::clean_up_on_signal()?;
    let engine = arguments.nsys.engine();
    let to_read = sources
        .iter()
        .filter(|source| matches!(source, Source::Reports(_)));
    engine.runs_ahead.set(to_read.count() as u32);
    let summarise = |source| match source {
        Source::Reports(inputs) => summary::summarise(&inputs, &engine, &scope),
        Source::Saved(summary) => {
            if scope != Default::default() {
                say(&format!(
                    "{} is compared as it was saved, whatever the iterations and times chosen now.",
                    summary.title
                ));
            }
            Ok(*summary)
        }
    };
    let [before, after] = sources;
    let diff = diff::compare(&summarise(before)?, &summarise(after)?)?;

    let printed = stdout::write_with(|out| match arguments.json {
        true => show::json::write(out, &diff),
        false => {
            let columns = stdout::size().map(|(_, columns)| columns);
            show::diff::write(out, &diff, arguments.top.map(NonZeroUsize::get), columns)
        }
    });
    if let Some(page) = &arguments.html {
        show::diff::save(page, &diff)?;
        stdout::note(&format!("Wrote {}", text::shown(page)));
    }
    printed.context("cannot print the comparison")?;
    let exceeded = arguments
        .fail_above
        .filter(|limit| diff.regresses_by_more_than(*limit));
    if let Some(limit) = exceeded {
        say(&format!(
            "the later run is slower by more than the {limit}% of --fail-above."
        ));
    }
    let has_failed = exceeded.is_some() || diff.before.lacks_a_report || diff.after.lacks_a_report;
    Ok(ExitCode::from(u8::from(has_failed)))
}
