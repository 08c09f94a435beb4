//! The summary as one page. The data is JSON in it, and its script builds the page from text nodes.

use super::notices;
use crate::summary::model::{Measure, Row, Summary, Table};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use slurm_nsys_protocol::text::clean;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

/// Of each table. With 1,024 ranks a row takes about 10 kB.
const MAX_ROWS: usize = 200;

const HEAD: &str = r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>slurm-nsys summary</title>"#;

fn shown(path: &Path) -> String {
    clean(&path.to_string_lossy(), 1000)
}

/// `--html rank0000.nsys-rep rank0001.nsys-rep` must not cost a report.
pub fn check_target(path: &Path) -> Result<()> {
    let fix = "Give --html the name of a new file, such as summary.html.";
    ensure!(!path.is_dir(), "{} is a folder. {fix}", shown(path));
    let folder = Path::new(".").join(path.parent().unwrap_or(path));
    ensure!(
        folder.is_dir(),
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
        row.by_rank
            .iter()
            .for_each(|cell| by_rank[cell.rank_index] = Some(cell.stat.total));
        json!({"name": text(&row.name), "all": row.all, "spread": row.spread, "values": by_rank})
    };
    let rows: Vec<Value> = table.rows.iter().take(MAX_ROWS).map(row).collect();
    json!({"id": table.id, "title": table.title, "unit": table.unit, "total": table.total(), "names": table.rows.len(), "rows": rows})
}

fn data(summary: &Summary) -> Value {
    let measures = Measure::ALL.into_iter().filter(|measure| summary.spread(*measure).is_some()).map(|measure| {
        json!({"title": measure.title(), "values": Vec::from_iter(summary.ranks.iter().map(|rank| measure.of(rank)))})
    });
    let ranks = summary
        .ranks
        .iter()
        .map(|rank| json!({"label": text(&rank.label), "node": rank.node.as_deref().map(text), "state": rank.state}));
    let mut all_notices = notices::troubles(summary);
    all_notices.extend(notices::warnings(summary));
    all_notices
        .iter_mut()
        .for_each(|notice| notice.text = text(&notice.text));
    json!({
        "title": summary.title,
        "headline": text(&notices::headline(summary)),
        "notices": all_notices,
        "slowest": notices::slowest(summary).as_deref().map(text),
        "ranks": Vec::from_iter(ranks),
        "measures": Vec::from_iter(measures),
        "tables": Vec::from_iter(summary.tables.iter().map(|table| table_data(summary, table))),
    })
}

pub fn save(path: &Path, summary: &Summary) -> Result<()> {
    // Only a `<` can end a script element, and in JSON it stands only inside strings.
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
    fs::write(path, page).with_context(|| format!("cannot write {}", shown(path)))?;
    eprintln!("Wrote {}", shown(path));
    Ok(())
}
