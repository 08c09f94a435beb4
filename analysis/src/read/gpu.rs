//! Reads what GPUs did: kernels, copies, memsets and graphs.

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
        name_column: None,
        name: |_, _| Ok("[CUDA graph]".into()),
    },
];

fn name_of_copy(kind: i64) -> String {
    match usize::try_from(kind).ok().and_then(|kind| COPIES.get(kind)) {
        Some(direction) => format!("[CUDA memcpy {direction}]"),
        None => format!("[CUDA memcpy kind {kind}]"),
    }
}

impl Work {
    fn read<S: EventSink>(&self, database: &Database, sink: &mut S) -> Result<()> {
        let mut columns = vec!["start", "end", "deviceId"];
        let mut select = |column: Option<&'static str>| {
            columns.push(column?);
            Some(columns.len() - 1)
        };
        let bytes = select((self.kind == EventKind::Memory).then_some("bytes"));
        let name = select(self.name_column);
        let process = select(S::NEEDS_PROCESSES.then_some("globalPid"));

        let mut names = NameCache::default();
        database.for_each_row(&columns.join(", "), self.table, "", |row| {
            let selected = |column: Option<usize>| number(row, column?);
            let (start, id) = (number(row, 0).unwrap_or(0), selected(name));
            let event = Event {
                kind: self.kind,
                name: names.get(sink, self.kind, [None, id], || (self.name)(database, id))?,
                start,
                end: number(row, 1).unwrap_or(start),
                process: selected(process).map(process_of),
                location: Location::Device(number(row, 2).unwrap_or(0)),
                bytes: selected(bytes).unwrap_or(0),
            };
            Ok(sink.add(event)?)
        })
    }
}

pub fn read(database: &Database, sink: &mut impl EventSink) -> Result<()> {
    TABLES.iter().try_for_each(|work| work.read(database, sink))
}
