//! How long GPUs worked. Work on several streams overlaps, and counts once.

use super::{Export, number};
use crate::summary::digest::Busy;
use rusqlite::{Result, Rows};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

pub const GRAPHS: &str = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE";
const TABLES: [&str; 4] =
    ["CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_MEMCPY", "CUPTI_ACTIVITY_KIND_MEMSET", GRAPHS];
/// How many rows are read ahead of each table, to put them in order.
const READ_AHEAD: usize = 256;
const MAX_DEVICES: usize = 1024;

/// The length of the union of spans that come in the order of their starts.
#[derive(Clone, Copy)]
struct Union {
    length: i64,
    until: i64,
}

impl Union {
    const EMPTY: Union = Union { length: 0, until: i64::MIN };

    fn add(&mut self, start: i64, end: i64) {
        self.length = self.length.saturating_add(end.saturating_sub(start.max(self.until)).max(0));
        self.until = self.until.max(end);
    }
}

/// Start, end, device and the cursor that it came from.
type Span = Reverse<(i64, i64, i64, usize)>;

fn next(rows: &mut Rows, cursor: usize) -> Result<Option<Span>> {
    let span = |row: &rusqlite::Row| {
        let start = number(row, 0).unwrap_or(0);
        Reverse((start, number(row, 1).unwrap_or(start), number(row, 2).unwrap_or(0), cursor))
    };
    Ok(rows.next()?.map(span))
}

/// Merges the tables. `None` if their rows are too far out of order.
fn merge(export: &Export, tables: &[&str], order: &str) -> Result<Option<Busy>> {
    let prepare =
        |table: &&str| export.connection.prepare(&format!("SELECT start, end, deviceId FROM {table} {order}"));
    let mut queries = tables.iter().map(prepare).collect::<Result<Vec<_>>>()?;
    let mut cursors: Vec<Rows> = queries.iter_mut().map(|query| query.raw_query()).collect();
    let mut ahead = BinaryHeap::new();
    for (cursor, rows) in cursors.iter_mut().enumerate() {
        for _ in 0..READ_AHEAD {
            ahead.extend(next(rows, cursor)?);
        }
    }
    let (mut any, mut devices, mut reached) = (Union::EMPTY, BTreeMap::new(), i64::MIN);
    while let Some(Reverse((start, end, device, cursor))) = ahead.pop() {
        if start < std::mem::replace(&mut reached, start) {
            return Ok(None);
        }
        any.add(start, end);
        if devices.len() < MAX_DEVICES || devices.contains_key(&device) {
            devices.entry(device).or_insert(Union::EMPTY).add(start, end);
        }
        ahead.extend(next(&mut cursors[cursor], cursor)?);
    }
    Ok(Some(Busy { any: any.length, by_device: devices.into_iter().map(|(id, union)| (id, union.length)).collect() }))
}

/// `None` if no GPU worked.
pub fn of(export: &Export) -> Result<Option<Busy>> {
    let tables: Vec<&str> = TABLES.into_iter().filter(|table| export.has(table)).collect();
    let busy = match merge(export, &tables, "")? {
        // SQLite sorts on disk.
        None => merge(export, &tables, "ORDER BY start")?,
        in_order => in_order,
    };
    Ok(busy.filter(|busy| !busy.by_device.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_result_is_that_of_marking_each_moment_whatever_the_order_of_the_rows() {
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
            for (kind, table) in TABLES.iter().enumerate() {
                let fill = format!("CREATE TABLE {table} AS SELECT * FROM spans WHERE kind = {kind} ORDER BY {order}");
                connection.execute_batch(&fill).unwrap();
            }
            let count = |is_busy: fn(&&[bool; 2]) -> bool| moments.iter().filter(is_busy).count() as i64;
            let by_device = [(0, count(|moment| moment[0])), (1, count(|moment| moment[1]))].into();
            let export = Export { connection, tables: TABLES.map(String::from).into() };
            assert_eq!(
                of(&export).unwrap(),
                Some(Busy { any: count(|moment| moment[0] || moment[1]), by_device }),
                "{order}"
            );
        }
    }
}
