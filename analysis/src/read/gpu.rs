//! Reads what GPUs did: kernels, copies, memsets and graphs.

use super::capture_end::CaptureEnd;
use super::database::{Database, Result, number};
use super::event::{Event, EventKind, EventSink, Location, process_of};
use super::names::NameCache;

/// The names that `nsys stats` gives to copies, indexed by CUPTI's `copyKind`.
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

/// Describes a table that has one row for each piece of work on a GPU.
struct Work {
    kind: EventKind,
    table: &'static str,
    /// The column whose number identifies the name. Without one, all rows have the same name.
    name_column: Option<&'static str>,
    name: fn(&Database, Option<i64>) -> Result<String>,
}

const TABLES: [Work; 4] = [
    Work {
        kind: EventKind::Kernel,
        table: "CUPTI_ACTIVITY_KIND_KERNEL",
        name_column: Some("demangledName"),
        name: |database, id| Ok(database.string(id)?.unwrap_or_default()),
    },
    Work {
        kind: EventKind::Memory,
        table: "CUPTI_ACTIVITY_KIND_MEMCPY",
        name_column: Some("copyKind"),
        name: |_, kind| Ok(name_of_copy(kind.unwrap_or(0))),
    },
    Work {
        kind: EventKind::Memory,
        table: "CUPTI_ACTIVITY_KIND_MEMSET",
        name_column: None,
        name: |_, _| Ok("[CUDA memset]".into()),
    },
    Work {
        kind: EventKind::Graph,
        table: "CUPTI_ACTIVITY_KIND_GRAPH_TRACE",
        name_column: Some("graphId"),
        name: |_, id| Ok(format!("[CUDA graph {}]", id.unwrap_or(0))),
    },
];

fn name_of_copy(kind: i64) -> String {
    match usize::try_from(kind).ok().and_then(|kind| COPIES.get(kind)) {
        Some(direction) => format!("[CUDA memcpy {direction}]"),
        None => format!("[CUDA memcpy kind {kind}]"),
    }
}

impl Work {
    fn read(
        &self,
        database: &Database,
        capture_end: &CaptureEnd,
        sink: &mut impl EventSink,
    ) -> Result<()> {
        let name = self.name_column.unwrap_or("NULL");
        let optional = database.columns_or_null(
            self.table,
            &[name, "globalPid", "correlationId", "bytes", "streamId"],
        )?;
        let mut names = NameCache::new();
        database.for_each_row(
            &format!("start, end, deviceId, {optional}"),
            self.table,
            "",
            |row| {
                let (start, id) = (number(row, 0).unwrap_or(0), number(row, 3));
                let has_bytes = self.kind == EventKind::Memory;
                let event = Event {
                    kind: self.kind,
                    name: names.get(sink, self.kind, [None, id], || (self.name)(database, id))?,
                    start,
                    end: number(row, 1).or(capture_end.time).unwrap_or(start),
                    is_open: false,
                    process: number(row, 4).map(process_of),
                    location: Location::Device(number(row, 2).unwrap_or(0)),
                    stream: number(row, 7).map(|id| id as u32),
                    bytes: has_bytes.then(|| number(row, 6)).flatten().unwrap_or(0),
                    correlation: number(row, 5).map(|id| id as u32),
                    communicator: None,
                };
                Ok(sink.add(capture_end.correct(event))?)
            },
        )
    }
}

pub fn tables() -> impl Iterator<Item = &'static str> {
    TABLES.iter().map(|work| work.table)
}

pub fn read(
    database: &Database,
    capture_end: &CaptureEnd,
    sink: &mut impl EventSink,
) -> Result<()> {
    TABLES
        .iter()
        .try_for_each(|work| work.read(database, capture_end, sink))
}
