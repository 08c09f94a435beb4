//! Writes the summary as one self-contained web page. The page holds its data as JSON, and its
//! script puts all names into text nodes.

use super::sentences;
use crate::summary::model::{Measure, Row, Summary, Table};
use crate::text::shown;
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use slurm_nsys_protocol::text::clean;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

/// The page has at most this many rows of each table. With 1,024 ranks, a row takes about 10 kB.
const MAX_ROWS: usize = 200;

const HEAD: &str = r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>slurm-nsys summary</title>"#;

/// Fails unless the page can be written to `path` without destroying anything but an older page. A
/// slip such as `--html rank0000.nsys-rep rank0001.nsys-rep` must not overwrite a report.
pub fn check_target(path: &Path) -> Result<()> {
    let fix = "Give --html the name of a new file, such as summary.html.";
    ensure!(!path.is_dir(), "{} is a folder. {fix}", shown(path));
    let directory = Path::new(".").join(path.parent().unwrap_or(path));
    ensure!(
        directory.is_dir(),
        "cannot write {}: its folder does not exist.",
        shown(path)
    );
    if path.is_file() {
        let mut start = Vec::new();
        File::open(path)
            .and_then(|file| file.take(15).read_to_end(&mut start))
            .with_context(|| shown(path))?;
        let is_page = start.is_empty() || start.eq_ignore_ascii_case(b"<!DOCTYPE html>");
        ensure!(
            is_page,
            "{} exists and is not a web page, so it is left alone. {fix}",
            shown(path)
        );
    }
    Ok(())
}

fn text(text: &str) -> String {
    clean(text, usize::MAX)
}

fn table_data(summary: &Summary, table: &Table) -> Value {
    let row = |row: &Row| {
        let mut by_rank: Vec<Option<i64>> = summary
            .ranks
            .iter()
            .map(|rank| rank.counted.then_some(0))
            .collect();
        for cell in &row.by_rank {
            by_rank[cell.rank_index] = Some(cell.stat.total);
        }
        json!({"name": text(&row.name), "all": row.all, "spread": row.spread, "values": by_rank})
    };
    let rows: Vec<Value> = table.rows.iter().take(MAX_ROWS).map(row).collect();
    json!({
        "id": table.id,
        "title": table.title,
        "unit": table.unit,
        "total": table.total(),
        "names": table.rows.len(),
        "rows": rows,
    })
}

fn data(summary: &Summary) -> Value {
    let measures = Measure::ALL
        .into_iter()
        .filter(|measure| summary.spread(*measure).is_some())
        .map(|measure| {
            let values = Vec::from_iter(summary.ranks.iter().map(|rank| measure.of(rank)));
            json!({"title": measure.title(), "values": values})
        });
    let ranks = summary.ranks.iter().map(|rank| {
        let node = rank.node.as_deref().map(text);
        json!({"label": text(&rank.label), "node": node, "state": rank.state})
    });
    let mut remarks = sentences::reasons(summary);
    remarks.extend(sentences::warnings(summary));
    for remark in &mut remarks {
        remark.text = text(&remark.text);
    }
    json!({
        "title": summary.title,
        "headline": text(&sentences::headline(summary)),
        "notices": remarks,
        "slowest": sentences::slowest(summary).as_deref().map(text),
        "ranks": Vec::from_iter(ranks),
        "measures": Vec::from_iter(measures),
        "tables": Vec::from_iter(summary.tables.iter().map(|table| table_data(summary, table))),
    })
}

pub fn save(path: &Path, summary: &Summary) -> Result<()> {
    // Only a `<` can end a script element. In JSON it occurs only inside strings, where it can be
    // escaped.
    let data = data(summary).to_string().replace('<', "\\u003c");
    let (style, script) = (
        include_str!("page.css"),
        [include_str!("chart.js"), include_str!("page.js")].concat(),
    );
    let page = format!(
        "{HEAD}\n<style>\n{style}</style>\n</head>\n<body>\n<noscript>This page needs \
         JavaScript. slurm-nsys summary --csv gives the same figures.</noscript>\n<script \
         type=\"application/json\" \
         id=\"data\">{data}</script>\n<script>\n{script}</script>\n</body>\n</html>\n"
    );
    fs::write(path, page).with_context(|| format!("cannot write {}", shown(path)))
}
