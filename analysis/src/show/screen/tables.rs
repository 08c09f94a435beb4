//! Lays out the sums by name.

use super::labels;
use super::layout::{self, Column};
use crate::digest::{Kind, Unit};
use crate::summary::Summary;
use crate::summary::model::{WorkerRow, WorkerTable};
use crate::units::{amount, bytes, time};

pub fn lines(summary: &Summary, table: &WorkerTable, limit: usize, width: usize) -> Vec<String> {
    let (rows, weight) = (&table.rows[..limit.min(table.rows.len())], table.weight());
    // A cell is empty where its figure does not apply, and such a column is left out.
    let column = |title, cell: &dyn Fn(&WorkerRow) -> Option<String>| {
        Column::new(title, rows, |row| cell(row).unwrap_or_default())
    };
    let (is_timed, is_one) = (table.unit == Unit::Ns, summary.workers.len() == 1);
    let has_nesting = rows
        .iter()
        .any(|row| row.own_ns.is_some_and(|own| own != row.all.total));
    // These two are shown for a mean worker, so that they can be compared with the total.
    let for_one =
        |row: &WorkerRow, ns: i64| time(ns as f64 * row.mean / row.all.total.max(1) as f64);
    let of_several = |value: f64| (!is_one).then(|| amount(value, table.unit));
    let columns = vec![
        column("share", &|row| {
            (weight > 0.0).then(|| format!("{:.0}%", 100.0 * row.weight() / weight))
        }),
        column(if is_timed { "count" } else { "samples" }, &|row| {
            Some(row.all.count.to_string())
        }),
        column("each", &|row| {
            is_timed.then(|| time(row.all.total as f64 / row.all.count.max(1) as f64))
        }),
        column("bytes", &|row| {
            (row.all.bytes > 0).then(|| bytes(row.all.bytes as f64))
        }),
        column("GB/s", &|row| {
            (table.id == Kind::CudaMemory && row.all.total > 0)
                .then(|| format!("{:.1}", row.all.bytes as f64 / row.all.total as f64))
        }),
        column("own", &|row| {
            Some(for_one(row, row.own_ns.filter(|_| has_nesting)?))
        })
        .optional(),
        column("on GPU", &|row| {
            Some(for_one(row, row.gpu_ns.filter(|ns| *ns > 0)?))
        })
        .optional(),
        column("total", &|row| {
            (is_one && is_timed).then(|| time(row.all.total as f64))
        }),
        column("min", &|row| of_several(row.min as f64)).optional(),
        column("mean", &|row| of_several(row.mean)),
        column("max", &|row| of_several(row.max as f64)),
        column("at", &|row| {
            (!is_one).then(|| labels::short(summary, row.max_worker_index))
        }),
    ];
    let title = match table.rows.len() {
        count if count > limit => format!("{}, top {limit} of {count}", table.title),
        _ => table.title.clone(),
    };
    layout::table(
        &title,
        &Vec::from_iter(rows.iter().map(|row| row.short_name.clone())),
        columns,
        width,
    )
}
