//! Writes the whole summary as one CSV table, with a record for each fact.

use crate::digest::{Stat, Unit};
use crate::summary::model::{Gpu, GpuMetric, Spread, Summary};
use serde::Serialize;
use slurm_nsys_protocol::text::clean;
use std::io::{self, Write};

#[derive(Clone, Default, Serialize)]
struct Record {
    table: String,
    name: String,
    /// The rank's label, or `all` in a record that sums the ranks.
    rank: String,
    node: String,
    unit: Option<Unit>,
    count: Option<u64>,
    total: Option<i64>,
    shortest: Option<i64>,
    longest: Option<i64>,
    bytes: Option<i64>,
    min: Option<i64>,
    mean: Option<f64>,
    max: Option<i64>,
    max_rank: String,
    text: String,
}

/// Makes a text safe for a cell. A spreadsheet runs a cell that starts like a formula, even if it
/// is quoted. Where it splits at semicolons, each of those starts a cell too.
fn cell(text: &str) -> String {
    let defused = |part: &str| {
        let is_formula = part
            .trim_start_matches(|c: char| c.is_whitespace() || c == '"')
            .starts_with(['=', '+', '-', '@']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    clean(text, usize::MAX)
        .split_inclusive(';')
        .map(defused)
        .collect()
}

/// Returns the word that stands for an enum's value in JSON.
fn word(value: impl Serialize) -> String {
    serde_json::to_value(value)
        .ok()
        .and_then(|value| value.as_str().map(Into::into))
        .unwrap_or_default()
}

impl Record {
    fn new(table: &str, name: &str, rank: &str) -> Record {
        Record {
            table: table.into(),
            name: cell(name),
            rank: cell(rank),
            ..Record::default()
        }
    }

    fn of_rank(summary: &Summary, table: &str, name: &str, index: usize) -> Record {
        let rank = &summary.ranks[index];
        Record {
            node: cell(rank.node.as_deref().unwrap_or_default()),
            ..Record::new(table, name, &rank.label)
        }
    }

    fn saying(self, text: &str) -> Record {
        Record {
            text: cell(text),
            ..self
        }
    }

    fn with(
        self,
        Stat {
            count,
            total,
            shortest,
            longest,
            bytes,
        }: Stat,
        unit: Unit,
    ) -> Record {
        let [total, shortest, longest, bytes] = [total, shortest, longest, bytes].map(Some);
        Record {
            unit: Some(unit),
            count: Some(count),
            total,
            shortest,
            longest,
            bytes,
            ..self
        }
    }

    fn spread(self, summary: &Summary, spread: Spread) -> Record {
        let max_rank = cell(&summary.ranks[spread.max_rank_index].label);
        Record {
            min: Some(spread.min),
            mean: Some(spread.mean),
            max: Some(spread.max),
            max_rank,
            ..self
        }
    }
}

fn about_ranks(summary: &Summary) -> Vec<Record> {
    let mut records = Vec::new();
    for (index, rank) in summary.ranks.iter().enumerate() {
        let record = |table: &str, name: &str| Record::of_rank(summary, table, name, index);
        records.push(
            record("state", &word(rank.state)).saying(rank.reason.as_deref().unwrap_or_default()),
        );
        records.extend(rank.files.iter().map(|file| record("file", file)));
        records.extend(
            rank.warnings
                .iter()
                .map(|warning| record("warning", "original").saying(warning)),
        );
        let own = [
            ("elapsed", rank.elapsed_ns),
            ("gpu_busy", rank.gpu_busy_ns),
            ("mpi", rank.mpi_ns),
        ];
        let devices = rank
            .gpu_busy_ns_by_device
            .iter()
            .map(|(id, busy)| (format!("gpu_busy_{id}"), Some(*busy)));
        let times = own
            .map(|(name, time)| (name.to_string(), time))
            .into_iter()
            .chain(devices);
        let times = times.filter(|(_, time)| time.is_some());
        records.extend(times.map(|(name, total)| Record {
            unit: Some(Unit::Ns),
            total,
            ..record("time", &name)
        }));
    }
    for absent in &summary.absent {
        let record =
            Record::new("state", &word(absent.state), &absent.ranks).saying(&absent.reason);
        records.push(Record {
            count: Some(absent.count.into()),
            ..record
        });
    }
    for warning in &summary.warnings {
        records.push(
            Record::new("warning", "plain", &summary.labels(&warning.rank_indexes))
                .saying(&warning.text),
        );
    }
    records.extend(summary.slowest.iter().map(|slowest| {
        let record = Record::of_rank(
            summary,
            "slowest",
            &word(slowest.by),
            slowest.spread.max_rank_index,
        );
        Record {
            unit: Some(Unit::Ns),
            ..record.spread(summary, slowest.spread)
        }
    }));
    records
}

/// A worker's record has its rank as `rank`, and its pid as `text`.
fn of_worker(summary: &Summary, table: &str, name: &str, index: usize) -> Record {
    let worker = &summary.workers[index];
    Record::of_rank(summary, table, name, worker.rank_index)
        .saying(&worker.pid.map(|pid| pid.to_string()).unwrap_or_default())
}

fn about_workers(summary: &Summary) -> Vec<Record> {
    let timed = |record: Record, total: Option<i64>| Record {
        unit: Some(Unit::Ns),
        total,
        ..record
    };
    let mut records = Vec::new();
    for finding in &summary.findings {
        let rank = finding
            .rank_index
            .map_or("", |index| &summary.ranks[index].label);
        records.push(timed(
            Record::new("finding", &word(finding.kind), rank).saying(&finding.text),
            finding.lost_ns,
        ));
    }
    for (index, worker) in summary.workers.iter().enumerate() {
        let times = [
            ("span", Some(worker.span_ns)),
            ("work", worker.work_ns),
            ("wait", worker.wait_ns),
        ];
        let known = times.into_iter().filter(|(_, ns)| ns.is_some());
        records
            .extend(known.map(|(name, ns)| timed(of_worker(summary, "worker", name, index), ns)));
    }
    for Gpu {
        worker_index, time, ..
    } in &summary.gpus
    {
        let parts = [
            ("span", time.span_ns),
            ("compute", time.compute_ns),
            ("nccl", time.nccl_ns),
            ("overlap", time.overlap_ns),
            ("copy", time.copy_ns),
            ("idle", time.idle_ns),
        ];
        records.extend(parts.map(|(name, ns)| {
            timed(
                of_worker(
                    summary,
                    "gpu",
                    &format!("{name}_{}", time.device),
                    *worker_index,
                ),
                Some(ns),
            )
        }));
    }
    for GpuMetric { rank_index, metric } in &summary.gpu_metrics {
        let record = Record::of_rank(summary, "gpu_metric", &metric.name, *rank_index)
            .saying(&metric.gpu.to_string());
        records.push(Record {
            mean: Some(metric.mean),
            max: Some(metric.max as i64),
            ..record
        });
    }
    records
}

pub fn write(out: impl Write, summary: &Summary) -> io::Result<()> {
    let mut out = csv::Writer::from_writer(out);
    // The csv crate's own conversion to an I/O error would hide that the pipe was closed.
    let mut put = |record: Record| {
        out.serialize(record)
            .map_err(|error| match error.into_kind() {
                csv::ErrorKind::Io(error) => error,
                other => io::Error::other(format!("{other:?}")),
            })
    };
    about_ranks(summary).into_iter().try_for_each(&mut put)?;
    for table in &summary.tables {
        let id = word(table.id);
        for row in &table.rows {
            put(Record::new(&id, &row.name, "all")
                .with(row.all, table.unit)
                .spread(summary, row.spread))?;
            for own in &row.by_rank {
                put(Record::of_rank(summary, &id, &row.name, own.rank_index)
                    .with(own.stat, table.unit))?;
            }
        }
    }
    about_workers(summary).into_iter().try_for_each(&mut put)?;
    for table in &summary.worker_tables {
        for row in &table.rows {
            let id = format!(
                "{}_{}",
                if row.is_auxiliary {
                    "auxiliary"
                } else {
                    "worker"
                },
                word(table.id)
            );
            for own in &row.by_worker {
                put(Record {
                    unit: Some(table.unit),
                    count: Some(own.count),
                    total: Some(own.total),
                    ..of_worker(summary, &id, &row.name, own.worker_index)
                })?;
            }
        }
    }
    out.flush()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_between_semicolons_starts_like_a_formula() {
        assert_eq!(cell("=a;b; @c;\"+d;-e"), "'=a;b;' @c;'\"+d;'-e");
        assert_eq!(cell("a=b;c"), "a=b;c");
    }
}
