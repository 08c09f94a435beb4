//! Selects what the web page shows of a summary, as the JSON that its script reads.

use super::{metrics, sentences};
use crate::summary::model::{Summary, WorkerRow, WorkerTable};
use serde_json::{Value, json};
use slurm_nsys_protocol::text::clean;

/// The page has at most this many rows of each table. With 1,024 ranks, a row takes about 10 kB.
const MAX_ROWS: usize = 200;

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
            "name": text(&row.short_name),
            "full": text(&row.name),
            "all": row.all,
            "weight": row.weight(),
            "own": row.own_ns,
            "gpu": row.gpu_ns,
            "min": row.min,
            "mean": row.mean,
            "max": row.max,
            "at": row.max_worker_index,
            "values": values,
        })
    };
    json!({
        "id": table.id,
        "title": table.title,
        "unit": table.unit,
        "weight": table.weight(),
        "names": table.rows.len(),
        "rows": Vec::from_iter(table.rows.iter().take(MAX_ROWS).map(row)),
    })
}

pub fn data(summary: &Summary) -> Value {
    let workers = summary.workers.iter().enumerate().map(|(index, worker)| {
        json!({
            "name": worker.name,
            "node": summary.ranks[worker.rank_index].node.as_deref().map(text),
            "pid": worker.pid,
            "span": worker.span_ns,
            "work": worker.work_ns,
            "wait": worker.wait_ns,
            "blamed": summary.is_blamed(index),
        })
    });
    let ranks = summary.ranks.iter().map(|rank| {
        json!({
            "label": text(&rank.label),
            "node": rank.node.as_deref().map(text),
            "state": rank.state,
            "elapsed": rank.elapsed_ns,
        })
    });
    let loops = summary.iterations.iter().map(|own| {
        json!({
            "text": sentences::iterations(summary, own),
            "columns": own.columns,
            "workers": own.worker_indexes,
            "work": own.work_ns,
        })
    });
    let metrics = summary.gpu_metrics.iter().map(|own| {
        let (name, rank) = (&own.metric.name, own.rank_index);
        let [mean, max] = [own.metric.mean, own.metric.max]
            .map(|value| json!([value, text(&metrics::value(name, value))]));
        json!({
            "name": text(name),
            "rank": rank,
            "gpu": own.metric.gpu,
            "mean": mean,
            "max": max,
        })
    });
    let notes = sentences::no_findings(summary)
        .into_iter()
        .chain(summary.notes.iter().map(String::as_str));
    let tables = summary
        .worker_tables
        .iter()
        .map(|table| table_data(summary, table));
    let mut remarks = sentences::reasons(summary);
    remarks.extend(sentences::warnings(summary));
    for remark in &mut remarks {
        remark.text = text(&remark.text);
    }
    json!({
        "title": summary.title,
        "headline": text(&sentences::headline(summary)),
        "runs": sentences::runs(summary, usize::MAX),
        "findings": summary.findings,
        "notes": Vec::from_iter(notes),
        "notices": remarks,
        "ranks": Vec::from_iter(ranks),
        "workers": Vec::from_iter(workers),
        "loops": Vec::from_iter(loops),
        "gpus": summary.gpus,
        "metrics": Vec::from_iter(metrics),
        "ncu": summary.ncu.as_ref().map(|ncu| [sentences::ncu(summary, ncu), ncu.command.clone()]),
        "tables": Vec::from_iter(tables),
    })
}
