//! Writes the summary so that it fits on one screen, with the findings first.

mod labels;
pub(super) mod layout;
mod tables;
mod workers;

use super::sentences::{self, Remark};
use crate::summary::Summary;
use layout::sentence;
use std::io::{self, Write};

/// These lines and columns are assumed if the output is not a terminal.
const USUAL_SIZE: (usize, usize) = (50, 110);
const COLUMNS: std::ops::RangeInclusive<usize> = 80..=160;
const ROWS_OF_A_TABLE: std::ops::RangeInclusive<usize> = 3..=10;
const MAX_REMARKS: usize = 6;
const MAX_WORKERS: usize = 8;
const MAX_LOOPS: usize = 3;

/// Returns the width of the text for a terminal of so many columns, if the output is one.
pub(super) fn width(columns: Option<usize>) -> usize {
    columns
        .unwrap_or(USUAL_SIZE.1)
        .clamp(*COLUMNS.start(), *COLUMNS.end())
}

fn remark_lines(remarks: &[Remark], limit: usize, what: &str, width: usize) -> Vec<String> {
    let line = |Remark { kind, who, text }: &Remark| {
        let text = text.strip_prefix(&format!("{who}: ")).unwrap_or(text);
        sentence(&format!("{kind}, {who}: {text}"), width)
    };
    let mut lines: Vec<String> = remarks.iter().take(limit).flat_map(line).collect();
    lines.extend((remarks.len() > limit).then(|| {
        format!(
            "{} more {what}: see --html, or raise --top.",
            remarks.len() - limit
        )
    }));
    lines
}

fn findings(summary: &Summary, width: usize) -> Vec<String> {
    let numbered = summary
        .findings
        .iter()
        .zip(1..)
        .map(|(finding, number)| format!("{number}. {}", finding.text));
    let texts = numbered
        .chain(sentences::no_findings(summary).map(String::from))
        .chain(summary.notes.iter().take(MAX_LOOPS).cloned());
    texts.flat_map(|text| sentence(&text, width)).collect()
}

/// Returns the parts above the tables, between which a line is left empty.
fn sections(summary: &Summary, top: usize, width: usize) -> Vec<Vec<String>> {
    let headline = [
        Some(sentences::headline(summary)),
        workers::captured(summary),
    ];
    let max_remarks = top.max(MAX_REMARKS);
    let mut remarks = remark_lines(&sentences::reasons(summary), max_remarks, "reasons", width);
    remarks.extend(remark_lines(
        &sentences::warnings(summary),
        max_remarks,
        "warnings",
        width,
    ));
    remarks.extend(labels::key(summary, width));
    let loops = summary.iterations.iter().take(MAX_LOOPS);
    let mut heading = sentence(
        &Vec::from_iter(headline.into_iter().flatten()).join(", "),
        width,
    );
    let runs = sentences::runs(summary, width).into_iter();
    heading.extend(runs.map(|run| console::truncate_str(&run, width, "...").into_owned()));
    let mut sections = vec![
        heading,
        findings(summary, width),
        remarks,
        loops
            .flat_map(|own| sentence(&sentences::iterations(summary, own), width))
            .collect(),
    ];
    sections.extend(workers::sections(summary, top.max(MAX_WORKERS), width));
    sections.retain(|section| !section.is_empty());
    sections
}

/// Writes the summary for a terminal of `size` lines and columns. Each table has `top` rows, or
/// else as many as fit.
pub fn write(
    out: &mut impl Write,
    summary: &Summary,
    top: Option<usize>,
    size: Option<(usize, usize)>,
) -> io::Result<()> {
    let (lines, columns) = size.unzip();
    let (height, width) = (lines.unwrap_or(USUAL_SIZE.0), width(columns));
    let mut sections = sections(summary, top.unwrap_or(0), width);
    let ncu = summary.ncu.as_ref().map(|ncu| {
        [
            sentence(&sentences::ncu(summary, ncu), width),
            layout::command(&ncu.command, width),
        ]
        .concat()
    });

    // A line is left for the prompt.
    let fixed: usize = sections
        .iter()
        .chain(&ncu)
        .map(|section| section.len() + 1)
        .sum();
    let fits = |limit: &usize| {
        fixed
            + summary
                .worker_tables
                .iter()
                .map(|table| table.rows.len().min(*limit) + 2)
                .sum::<usize>()
            <= height
    };
    let limit = top
        .or(ROWS_OF_A_TABLE.rev().find(fits))
        .unwrap_or(*ROWS_OF_A_TABLE.start());
    let tables = summary
        .worker_tables
        .iter()
        .map(|table| tables::lines(summary, table, limit, width));
    sections.extend(tables.chain(ncu));
    let has_room = top.is_some() || fits(&limit);
    let lines = if has_room {
        sections.join(&String::new())
    } else {
        sections.concat()
    };
    lines.iter().try_for_each(|line| writeln!(out, "{line}"))
}
