//! Writes the summary so that it fits on one screen.

use super::sentences::{self, Remark};
use super::units;
use crate::summary::model::{Measure, Spread, Summary, Table};
use crate::summary::{Kind, Unit};
use console::{Alignment, measure_text_width, pad_str, style};
use slurm_nsys_protocol::text::clean;
use std::io::{self, Write};

/// These lines and columns are assumed if the output is not a terminal.
const USUAL_SIZE: (usize, usize) = (50, 110);
const COLUMNS: std::ops::RangeInclusive<usize> = 80..=160;
const ROWS_OF_A_TABLE: std::ops::RangeInclusive<usize> = 3..=10;
/// The widths of the columns for share, count, min, mean, max and the rank that has the max.
const FIGURES: [usize; 6] = [6, 10, 9, 9, 9, 8];
const MAX_REMARKS: usize = 6;
/// A list with an entry for each rank may take this many lines.
const MAX_LIST_LINES: usize = 6;

/// Shortens a text to `width` columns. It cuts in the middle, since the names of kernels and files
/// often differ only at their ends.
fn fit(text: &str, width: usize) -> String {
    let text = clean(text, usize::MAX);
    if measure_text_width(&text) <= width {
        return text;
    }
    let backwards = |text: &str| text.chars().rev().collect::<String>();
    let end = backwards(&console::truncate_str(&backwards(&text), width / 4, ""));
    console::truncate_str(&text, width - measure_text_width(&end), "..").into_owned() + &end
}

/// Joins the words with `gap` into lines of `width` columns, and indents all lines but the first.
fn wrap<'a>(words: impl IntoIterator<Item = &'a str>, gap: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in words {
        match lines.last_mut() {
            Some(line)
                if measure_text_width(line) + gap.len() + measure_text_width(word) <= width =>
            {
                *line += &format!("{gap}{word}")
            }
            Some(_) => lines.push(format!("  {word}")),
            None => lines.push(word.into()),
        }
    }
    lines
}

fn sentence(text: &str, width: usize) -> Vec<String> {
    wrap(clean(text, 600).split(' '), " ", width)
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

fn columns(name: &str, figures: [&str; 6], width: usize) -> String {
    let cell_width = width - FIGURES.iter().sum::<usize>();
    let mut line = pad_str(&fit(name, cell_width), cell_width, Alignment::Left, None).into_owned();
    for (figure, cell_width) in figures.iter().zip(FIGURES) {
        line += &format!(
            " {}",
            pad_str(figure, cell_width - 1, Alignment::Right, None)
        );
    }
    line.trim_end().into()
}

fn heading(title: &str, first: [&str; 2], width: usize) -> String {
    style(columns(
        title,
        [first[0], first[1], "min", "mean", "max", "at rank"],
        width,
    ))
    .bold()
    .to_string()
}

fn row(
    summary: &Summary,
    name: &str,
    first: [&str; 2],
    spread: Spread,
    unit: Unit,
    width: usize,
) -> String {
    let [min, mean, max] =
        [spread.min as f64, spread.mean, spread.max as f64].map(|value| units::amount(value, unit));
    let at = short_label(summary, spread.max_rank_index);
    columns(
        &format!("  {name}"),
        [first[0], first[1], &min, &mean, &max, &at],
        width,
    )
}

fn is_short(label: &str) -> bool {
    label.len() < FIGURES[5] && label.bytes().all(|byte| byte.is_ascii_graphic())
}

fn are_labels_short(summary: &Summary) -> bool {
    summary.ranks.iter().all(|rank| is_short(&rank.label))
}

/// Returns the label for a narrow column. If any label is too long for that, all ranks are shown by
/// a number, which [`key`] explains.
fn short_label(summary: &Summary, index: usize) -> String {
    if are_labels_short(summary) {
        summary.ranks[index].label.clone()
    } else {
        format!("#{index}")
    }
}

/// Lists which label each number from [`short_label`] stands for.
fn key(summary: &Summary, width: usize) -> Vec<String> {
    if are_labels_short(summary) || summary.ranks.len() < 2 || summary.counted() == 0 {
        return Vec::new();
    }
    let indexes: Vec<usize> = (0..summary.ranks.len()).collect();
    let is_next = |a: &usize, b: &usize| summary.ranks[*a].is_in_step_of(&summary.ranks[*b]);
    let entry = |group: &[usize]| {
        let last = if group.len() > 1 {
            format!("-{}", group[group.len() - 1])
        } else {
            String::new()
        };
        format!(
            "#{}{last} {}",
            group[0],
            fit(&summary.labels(group), width / 2)
        )
    };
    let entries: Vec<String> = indexes.chunk_by(is_next).map(entry).collect();
    let mut lines = wrap(
        ["Key:"]
            .into_iter()
            .chain(entries.iter().map(String::as_str)),
        "  ",
        width,
    );
    if lines.len() > MAX_LIST_LINES {
        lines.truncate(MAX_LIST_LINES - 1);
        lines.push("  and so on: see --html".into());
    }
    lines
}

/// Lists each rank's GPU time if that fits, and otherwise draws a bar for each group of ranks.
fn gpu_time_by_rank(summary: &Summary, width: usize) -> Vec<String> {
    let values: Vec<(usize, i64)> = summary.values(Measure::GpuBusy).collect();
    if values.len() < 2 {
        return Vec::new();
    }
    let cell = |(index, value): &(usize, i64)| {
        format!(
            "{}: {}",
            short_label(summary, *index),
            units::time(*value as f64)
        )
    };
    let cells: Vec<String> = values
        .iter()
        .take(MAX_LIST_LINES * width)
        .map(cell)
        .collect();
    let listed = wrap(
        ["GPU busy by rank:"]
            .into_iter()
            .chain(cells.iter().map(String::as_str)),
        "  ",
        width,
    );
    if listed.len() <= MAX_LIST_LINES {
        return listed;
    }
    let (each, top) = (
        values.len().div_ceil(width - 2),
        values
            .iter()
            .map(|(_, value)| *value)
            .max()
            .unwrap_or(0)
            .max(1),
    );
    let bar = |group: &[(usize, i64)]| {
        let busiest = group.iter().map(|(_, value)| *value).max().unwrap_or(0);
        [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█']
            [((busiest as f64 / top as f64 * 8.0).ceil() as usize).min(8)]
    };
    let what = if each == 1 {
        "a rank".into()
    } else {
        format!("the busiest of {each}")
    };
    vec![
        format!("GPU busy by rank, each bar {what} (figures: --html or --csv):"),
        format!("  {}", String::from_iter(values.chunks(each).map(bar))),
    ]
}

fn overview(summary: &Summary, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for measure in Measure::ALL.into_iter().rev() {
        let Some(spread) = summary.spread(measure) else {
            continue;
        };
        lines.extend(
            lines
                .is_empty()
                .then(|| heading("For each rank", ["", ""], width)),
        );
        let elapsed = summary
            .spread(Measure::Elapsed)
            .filter(|own| own.mean > 0.0 && measure != Measure::Elapsed);
        let share = elapsed.map_or(String::new(), |elapsed| {
            format!("{:.0}%", 100.0 * spread.mean / elapsed.mean)
        });
        lines.push(row(
            summary,
            measure.title(),
            [&share, ""],
            spread,
            Unit::Ns,
            width,
        ));
    }
    lines.extend(gpu_time_by_rank(summary, width));
    lines.extend(
        sentences::slowest(summary)
            .iter()
            .flat_map(|text| sentence(text, width)),
    );
    lines
}

fn table_lines(summary: &Summary, table: &Table, limit: usize, width: usize) -> Vec<String> {
    let cut = if table.rows.len() > limit {
        format!(", top {limit} of {}", table.rows.len())
    } else {
        String::new()
    };
    let count = if table.unit == Unit::Samples {
        "samples"
    } else {
        "count"
    };
    let (mut lines, total) = (
        vec![heading(
            &format!("{}{cut}", table.title),
            ["share", count],
            width,
        )],
        table.total(),
    );
    for own in table.rows.iter().take(limit) {
        let share = if total > 0.0 {
            format!("{:.0}%", 100.0 * own.all.total as f64 / total)
        } else {
            String::new()
        };
        let name = match table.id {
            Kind::CudaMemory => {
                let name = own
                    .name
                    .trim_start_matches("[CUDA ")
                    .trim_start_matches("memcpy ")
                    .trim_end_matches(']');
                format!("{name}, {}", units::bytes(own.all.bytes as f64))
            }
            _ => own.name.clone(),
        };
        lines.push(row(
            summary,
            &name,
            [&share, &own.all.count.to_string()],
            own.spread,
            table.unit,
            width,
        ));
    }
    lines
}

/// Writes the summary for a terminal of `size` lines and columns. Each table has `top` rows, or
/// else as many as fit.
pub fn write(
    out: &mut impl Write,
    summary: &Summary,
    top: Option<usize>,
    size: Option<(usize, usize)>,
) -> io::Result<()> {
    let (height, width): (usize, usize) = size.unwrap_or(USUAL_SIZE);
    let width = width.clamp(*COLUMNS.start(), *COLUMNS.end());

    let max_remarks = top.unwrap_or(0).max(MAX_REMARKS);
    let mut lines = sentence(&sentences::headline(summary), width);
    lines.extend(remark_lines(
        &sentences::reasons(summary),
        max_remarks,
        "reasons",
        width,
    ));
    lines.extend(remark_lines(
        &sentences::warnings(summary),
        max_remarks,
        "warnings",
        width,
    ));
    lines.extend(key(summary, width));
    let overview = overview(summary, width);
    lines.extend(
        (!overview.is_empty())
            .then(String::new)
            .into_iter()
            .chain(overview),
    );

    // A line is left for the prompt.
    let fits = |limit: &usize| {
        lines.len()
            + summary
                .tables
                .iter()
                .map(|table| table.rows.len().min(*limit) + 2)
                .sum::<usize>()
            < height
    };
    let limit = top
        .or(ROWS_OF_A_TABLE.rev().find(fits))
        .unwrap_or(*ROWS_OF_A_TABLE.start());
    let gap = top.is_some() || fits(&limit);
    for table in &summary.tables {
        lines.extend(
            gap.then(String::new)
                .into_iter()
                .chain(table_lines(summary, table, limit, width)),
        );
    }
    lines.iter().try_for_each(|line| writeln!(out, "{line}"))
}
