//! Writes the runs below a directory, one in each line.

use crate::catalogue::{Entry, Found};
use crate::input::Run;
use crate::text::shown;
use crate::units::bytes;
use console::{Alignment, measure_text_width, pad_str};
use serde_json::json;
use slurm_nsys_protocol::text::clean;
use std::io::{self, Write};

const FORMAT_VERSION: u32 = 1;
const HEADINGS: [&str; 8] = [
    "JOB", "NAME", "DATE", "RANKS", "OUTCOME", "SIZE", "FOLDER", "COMMAND",
];
const MAX_NAME_CHARS: usize = 24;
/// On a terminal, a command is cut at the edge, but keeps at least so many characters.
const MIN_COMMAND_CHARS: usize = 30;

fn outcome(entry: &Entry) -> String {
    let counted = |(name, count): (&&str, &usize)| match entry.outcomes.len() {
        1 => name.to_string(),
        _ => format!("{count} {name}"),
    };
    Vec::from_iter(entry.outcomes.iter().map(counted)).join(", ")
}

fn cells(entry: &Entry) -> [String; 8] {
    let run = entry.run.as_ref();
    let ranks = match entry.tasks.filter(|tasks| *tasks as usize != entry.ranks) {
        Some(tasks) => format!("{}/{tasks}", entry.ranks),
        None => entry.ranks.to_string(),
    };
    let cells = [
        run.map(Run::id),
        run.and_then(|run| Some(clean(run.job_name.as_ref()?, MAX_NAME_CHARS))),
        Run::date(entry.time),
        Some(ranks),
        Some(outcome(entry)),
        Some(bytes(entry.bytes as f64)),
        Some(shown(&entry.path)),
        run.map(Run::short_command),
    ];
    cells.map(|cell| cell.filter(|text| !text.is_empty()).unwrap_or("-".into()))
}

/// `columns` is the width of the terminal, if the output is one.
pub fn write(out: &mut impl Write, found: &Found, columns: Option<usize>) -> io::Result<()> {
    let mut rows = vec![HEADINGS.map(String::from)];
    rows.extend(found.runs.iter().map(cells));
    let width = |column: usize| {
        rows.iter()
            .map(|row| measure_text_width(&row[column]) + 2)
            .max()
    };
    let widths = Vec::from_iter((0..HEADINGS.len() - 1).filter_map(width));
    let room = columns.map_or(usize::MAX, |all| {
        all.saturating_sub(widths.iter().sum())
            .max(MIN_COMMAND_CHARS)
    });
    for [cells @ .., command] in &rows {
        for (cell, width) in cells.iter().zip(&widths) {
            write!(out, "{}", pad_str(cell, *width, Alignment::Left, None))?;
        }
        writeln!(out, "{}", console::truncate_str(command, room, "..."))?;
    }
    Ok(())
}

pub fn write_json(out: &mut impl Write, found: &Found) -> io::Result<()> {
    let list = json!({"format_version": FORMAT_VERSION, "runs": found.runs, "is_cut_short": found.is_cut_short});
    super::json::write(out, &list)
}
