//! Writes a comparison of two runs for the screen, or as a web page.

use super::html::save_page;
use super::screen;
use super::screen::layout::{Column, sentence, table};
use crate::diff::{Change, Diff, Measure, PartChange, Side, Verdict};
use crate::digest::model::PartKind;
use crate::findings::Finding;
use crate::kernel_names::shorten;
use crate::text::{MAX_LIST, count_of};
use crate::units::time;
use serde_json::json;
use slurm_nsys_protocol::text::clean;
use std::io::{self, Write};
use std::path::Path;

const ROWS: usize = 12;
const MAX_WORKER_CHARS: usize = 24;

fn headline(diff: &Diff) -> String {
    let subject = match (diff.measure, &diff.after.iteration) {
        (_, Some(name)) => format!("An iteration of `{}`", clean(name, MAX_LIST)),
        (Measure::Span, _) => "The working span".into(),
        _ => "The capture".into(),
    };
    let change = &diff.change;
    let [before, after, noise] = [change.before_ns, change.after_ns, change.noise_ns].map(time);
    let percent = change.percent.unwrap_or(0.0);
    let verdict = match change.verdict {
        Verdict::Slower => format!("{percent:.1}% more time. Noise is {noise}"),
        Verdict::Faster => format!("{:.1}% less time. Noise is {noise}", -percent),
        Verdict::Noise => format!("{percent:+.1}%, which is within the noise of {noise}"),
    };
    format!("{subject} went from {before} to {after}: {verdict}.")
}

fn sides(diff: &Diff, limit: usize) -> [String; 2] {
    let line = |(word, side): (&str, &Side)| {
        let mut line = format!(
            "{word}: {}, {}",
            clean(&side.title, 1000),
            count_of(side.workers, "worker")
        );
        line.extend(
            side.iterations
                .map(|count| format!(", {}", count_of(count as usize, "iteration"))),
        );
        line + &side
            .runs
            .first()
            .map_or(".".into(), |run| format!(". {}", run.describe(limit)))
    };
    [("Before", &diff.before), ("After", &diff.after)].map(line)
}

fn parts_title(diff: &Diff) -> &'static str {
    match diff.measure {
        Measure::Iteration => "In one iteration",
        _ => "In the whole capture",
    }
}

fn labels(parts: &[PartChange]) -> Vec<String> {
    let kernels = parts.iter().filter(|part| part.kind == PartKind::Kernel);
    let mut short_names = shorten(&Vec::from_iter(kernels.map(|part| &*part.name))).into_iter();
    let label = |part: &PartChange| match part.kind {
        PartKind::Range => format!("range {}", part.name),
        PartKind::Kernel => format!("kernel {}", short_names.next().unwrap_or_default()),
        PartKind::Copy => part
            .name
            .trim_start_matches("[CUDA ")
            .trim_end_matches(']')
            .into(),
        PartKind::Waiting => "waiting in MPI or NCCL".into(),
        PartKind::Idle => "idle GPU".into(),
    };
    parts
        .iter()
        .map(label)
        .map(|label| clean(&label, usize::MAX))
        .collect()
}

fn signed(change: &Change) -> String {
    format!(
        "{}{}",
        if change.change_ns > 0.0 { "+" } else { "" },
        time(change.change_ns)
    )
}

fn parts_table(diff: &Diff, top: usize, width: usize) -> Vec<String> {
    let rows = &diff.parts[..top.min(diff.parts.len())];
    if rows.is_empty() {
        return Vec::new();
    }
    let of_one = |part: &PartChange| {
        let who = part.worker.as_deref().map_or(String::new(), |name| {
            format!(" on {}", clean(name, MAX_WORKER_CHARS))
        });
        part.of_one_worker()
            .map_or(String::new(), |most| signed(most) + &who)
    };
    let noise = |part: &PartChange| {
        if part.leading().verdict == Verdict::Noise {
            "noise"
        } else {
            ""
        }
        .into()
    };
    let columns = vec![
        Column::new("before", rows, |part| time(part.average.before_ns)).optional(),
        Column::new("after", rows, |part| time(part.average.after_ns)).optional(),
        Column::new("change", rows, |part| signed(&part.average)),
        Column::new("", rows, noise),
        Column::new("worker with most", rows, of_one),
    ];
    let is_many = diff.before.workers.max(diff.after.workers) > 1;
    let title = format!(
        "{}{}",
        parts_title(diff),
        if is_many { ", per worker" } else { "" }
    );
    table(&title, &labels(&diff.parts)[..rows.len()], columns, width)
}

/// Writes `top` parts for a terminal of so many `columns`.
pub fn write(
    out: &mut impl Write,
    diff: &Diff,
    top: Option<usize>,
    columns: Option<usize>,
) -> io::Result<()> {
    let width = screen::width(columns);
    let wrapped =
        |texts: &[String]| Vec::from_iter(texts.iter().flat_map(|text| sentence(text, width)));
    let findings = |word: &str, findings: &[Finding]| {
        wrapped(&Vec::from_iter(
            findings
                .iter()
                .map(|finding| format!("{word}: {}", finding.text)),
        ))
    };
    let mut sections = vec![
        wrapped(&[&[headline(diff)], &diff.notes[..]].concat()),
        parts_table(diff, top.unwrap_or(ROWS), width),
        [
            findings("Came", &diff.findings_came),
            findings("Went", &diff.findings_went),
        ]
        .concat(),
        wrapped(&sides(diff, MAX_LIST)),
    ];
    sections.retain(|section| !section.is_empty());
    let lines = sections.join(&String::new());
    lines.iter().try_for_each(|line| writeln!(out, "{line}"))
}

pub fn save(path: &Path, diff: &Diff) -> anyhow::Result<()> {
    let part = |(part, label): (&PartChange, String)| {
        json!({
            "label": label,
            "full": clean(&part.name, usize::MAX),
            "average": part.average,
            "most": part.most,
            "leading": part.leading(),
            "where": part.of_one_worker().and(part.worker.as_ref()),
        })
    };
    let texts =
        |findings: &[Finding]| Vec::from_iter(findings.iter().map(|finding| finding.text.clone()));
    let data = json!({
        "title": format!("{} and {}", diff.before.title, diff.after.title),
        "headline": headline(diff),
        "sides": sides(diff, usize::MAX),
        "notes": diff.notes,
        "partsTitle": parts_title(diff),
        "parts": Vec::from_iter(diff.parts.iter().zip(labels(&diff.parts)).map(part)),
        "came": texts(&diff.findings_came),
        "went": texts(&diff.findings_went),
    });
    save_page(path, "diff", &data, &[include_str!("page/diff.js")])
}
