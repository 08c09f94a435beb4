//! Writes the summary as one self-contained web page. The page holds its data as JSON, and its
//! script puts all names into text nodes.

use super::{metrics, sentences};
use crate::summary::model::{Summary, WorkerRow, WorkerTable};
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

fn table_data(summary: &Summary, table: &WorkerTable) -> Value {
    let row = |row: &WorkerRow| {
        let mut values = vec![0; summary.workers.len()];
        for cell in &row.by_worker {
            values[cell.worker_index] = cell.total;
        }
        json!({
            "name": text(&row.short_name), "full": text(&row.name), "all": row.all, "weight": row.weight(),
            "own": row.own_ns, "gpu": row.gpu_ns, "min": row.min, "mean": row.mean, "max": row.max,
            "at": row.max_worker_index, "values": values,
        })
    };
    json!({
        "id": table.id, "title": table.title, "unit": table.unit, "weight": table.weight(), "names": table.rows.len(),
        "rows": Vec::from_iter(table.rows.iter().take(MAX_ROWS).map(row)),
    })
}

fn data(summary: &Summary) -> Value {
    let workers = summary.workers.iter().enumerate().map(|(index, worker)| {
        json!({
            "name": worker.name, "node": summary.ranks[worker.rank_index].node.as_deref().map(text), "pid": worker.pid,
            "span": worker.span_ns, "work": worker.work_ns, "wait": worker.wait_ns, "blamed": summary.is_blamed(index),
        })
    });
    let ranks = summary.ranks.iter().map(|rank| {
        json!({"label": text(&rank.label), "node": rank.node.as_deref().map(text), "state": rank.state, "elapsed": rank.elapsed_ns})
    });
    let loops = summary.iterations.iter().map(|own| {
        json!({"text": sentences::iterations(summary, own), "columns": own.columns, "workers": own.worker_indexes, "work": own.work_ns})
    });
    let metrics = summary.gpu_metrics.iter().map(|own| {
        let (name, rank) = (&own.metric.name, own.rank_index);
        let [mean, max] = [own.metric.mean, own.metric.max]
            .map(|value| json!([value, text(&metrics::value(name, value))]));
        json!({"name": text(name), "rank": rank, "gpu": own.metric.gpu, "mean": mean, "max": max})
    });
    let mut remarks = sentences::reasons(summary);
    remarks.extend(sentences::warnings(summary));
    for remark in &mut remarks {
        remark.text = text(&remark.text);
    }
    json!({
        "title": summary.title,
        "headline": text(&sentences::headline(summary)),
        "findings": summary.findings,
        "notes": Vec::from_iter(sentences::no_findings(summary).into_iter().chain(summary.notes.iter().map(String::as_str))),
        "notices": remarks,
        "ranks": Vec::from_iter(ranks),
        "workers": Vec::from_iter(workers),
        "loops": Vec::from_iter(loops),
        "gpus": summary.gpus,
        "metrics": Vec::from_iter(metrics),
        "ncu": summary.ncu.as_ref().map(|ncu| [sentences::ncu(summary, ncu), ncu.command.clone()]),
        "tables": Vec::from_iter(summary.worker_tables.iter().map(|table| table_data(summary, table))),
    })
}

pub fn save(path: &Path, summary: &Summary) -> Result<()> {
    // Only a `<` can end a script element. In JSON it occurs only inside strings, where it can be
    // escaped.
    let data = data(summary).to_string().replace('<', "\\u003c");
    let (style, script) = (
        include_str!("page/page.css"),
        [
            include_str!("page/elements.js"),
            include_str!("page/bars.js"),
            include_str!("page/pictures.js"),
            include_str!("page/table.js"),
            include_str!("page/page.js"),
        ]
        .concat(),
    );
    let page = format!(
        "{HEAD}\n<style>\n{style}</style>\n</head>\n<body>\n<noscript>This page needs \
         JavaScript. slurm-nsys summary --csv gives the same figures.</noscript>\n<script \
         type=\"application/json\" \
         id=\"data\">{data}</script>\n<script>\n{script}</script>\n</body>\n</html>\n"
    );
    fs::write(path, page).with_context(|| format!("cannot write {}", shown(path)))
}
