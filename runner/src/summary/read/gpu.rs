//! What GPUs did: kernels, copies and busy time, in one pass.

use super::busy::{Span, Unions};
use super::tally::Tally;
use super::{Export, number};
use crate::summary::digest::{Busy, Stat};
use rusqlite::{Result, Row, Rows};

pub const GRAPHS: &str = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE";

/// CUPTI's kinds of copies, by their numbers, under the names that `nsys stats` gives them.
const COPIES: [&str; 14] = [
    "Unknown",
    "Host-to-Device",
    "Device-to-Host",
    "Host-to-Array",
    "Array-to-Host",
    "Array-to-Array",
    "Array-to-Device",
    "Device-to-Array",
    "Device-to-Device",
    "Host-to-Host",
    "Peer-to-Peer",
    "Unified Host-to-Device",
    "Unified Device-to-Host",
    "Unified Device-to-Device",
];

#[derive(Clone, Copy)]
enum Source {
    Kernels,
    Copies,
    Fills,
    Graphs,
}

/// Each with its columns after start, end and device.
const SOURCES: [(Source, &str, &str); 4] = [
    (Source::Kernels, "CUPTI_ACTIVITY_KIND_KERNEL", ", demangledName"),
    (Source::Copies, "CUPTI_ACTIVITY_KIND_MEMCPY", ", bytes, copyKind"),
    (Source::Fills, "CUPTI_ACTIVITY_KIND_MEMSET", ", bytes"),
    (Source::Graphs, GRAPHS, ""),
];

#[derive(Default)]
pub struct Work {
    pub kernels: Tally,
    pub copies: Tally,
    /// `None` if no GPU worked.
    pub busy: Option<Busy>,
}

impl Work {
    fn add(&mut self, export: &Export, source: Source, row: &Row, span: Span) -> Result<()> {
        let event = |bytes: Option<i64>| Stat::one(span.end.saturating_sub(span.start), bytes.unwrap_or(0));
        match source {
            Source::Kernels => {
                let name = number(row, 3);
                self.kernels.add_by([None, name], event(None), || export.string(name))
            }
            Source::Copies => {
                let kind = number(row, 4).unwrap_or(0);
                self.copies.add_by([None, Some(kind)], event(number(row, 3)), || {
                    let known = usize::try_from(kind).ok().and_then(|kind| COPIES.get(kind));
                    Ok(Some(format!("[CUDA memcpy {}]", known.map_or(format!("kind {kind}"), |name| name.to_string()))))
                })
            }
            Source::Fills => {
                self.copies.add_by([None, None], event(number(row, 3)), || Ok(Some("[CUDA memset]".into())))
            }
            Source::Graphs => Ok(()),
        }
    }
}

/// Visits all rows, always those of the table that is furthest behind in time.
fn walk(export: &Export, order: &str, mut visit: impl FnMut(Source, &Row, Span) -> Result<()>) -> Result<Unions> {
    let mut queries = Vec::new();
    for (source, table, columns) in SOURCES.into_iter().filter(|(_, table, _)| export.has(table)) {
        let query = format!("SELECT start, end, deviceId{columns} FROM {table} {order}");
        queries.push((source, export.connection.prepare(&query)?));
    }
    let mut cursors: Vec<(i64, Source, Rows)> =
        queries.iter_mut().map(|(source, query)| (i64::MIN, *source, query.raw_query())).collect();
    let mut unions = Unions::default();
    while let Some(at) = (0..cursors.len()).min_by_key(|at| cursors[*at].0) {
        let (reached, source, rows) = &mut cursors[at];
        let Some(row) = rows.next()? else {
            drop(cursors.remove(at));
            continue;
        };
        *reached = number(row, 0).unwrap_or(0);
        let span =
            Span { start: *reached, end: number(row, 1).unwrap_or(*reached), device: number(row, 2).unwrap_or(0) };
        visit(*source, row, span)?;
        unions.add(span);
    }
    Ok(unions)
}

pub fn work(export: &Export) -> Result<Work> {
    let mut work = Work::default();
    let busy = match walk(export, "", |source, row, span| work.add(export, source, row, span))?.finish() {
        // SQLite sorts on disk.
        None => walk(export, "ORDER BY start", |_, _, _| Ok(()))?.finish(),
        in_order => in_order,
    };
    Ok(Work { busy: busy.filter(|busy| !busy.by_device.is_empty()), ..work })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_time_is_that_of_marking_each_moment_whatever_the_order_of_the_rows() {
        let mut random = fastrand::Rng::with_seed(1);
        for order in ["start", "start + random() % 50", "random()"] {
            let connection = rusqlite::Connection::open_in_memory().unwrap();
            connection.execute_batch("CREATE TABLE spans (start, end, deviceId, kind)").unwrap();
            let mut moments = vec![[false; 2]; 40_000];
            for _ in 0..3000 {
                let (start, length, device) = (random.usize(..39_000), random.usize(..20), random.usize(..2));
                moments[start..start + length].iter_mut().for_each(|moment| moment[device] = true);
                let row = [start, start + length, device, random.usize(..4)].map(|value| value as i64);
                connection.execute("INSERT INTO spans VALUES (?, ?, ?, ?)", row).unwrap();
            }
            for (kind, (_, table, _)) in SOURCES.iter().enumerate() {
                let fill = format!(
                    "CREATE TABLE {table} AS SELECT *, 0 demangledName, 0 bytes, 0 copyKind FROM spans WHERE kind = {kind} ORDER BY {order}"
                );
                connection.execute_batch(&fill).unwrap();
            }
            let count = |is_busy: fn(&&[bool; 2]) -> bool| moments.iter().filter(is_busy).count() as i64;
            let by_device = [(0, count(|moment| moment[0])), (1, count(|moment| moment[1]))].into();
            let export = Export { connection, tables: SOURCES.map(|(_, table, _)| table.into()).into() };
            assert_eq!(
                work(&export).unwrap().busy,
                Some(Busy { any: count(|moment| moment[0] || moment[1]), by_device }),
                "{order}"
            );
        }
    }
}
