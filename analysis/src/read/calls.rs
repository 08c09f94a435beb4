//! Reads what the CPU did: calls of CUDA, MPI and the operating system, and samples.

use super::database::{Database, Result, number};
use super::event::{Event, EventKind, EventSink};
use super::names::NameCache;
use rusqlite::Row;

/// Describes a table that has one row for each call. It must have the columns `start`, `end` and
/// `globalTid`.
struct Calls {
    kind: EventKind,
    table: &'static str,
    /// The column that holds the string id of the function's name.
    name_column: &'static str,
    clauses: &'static str,
}

impl Calls {
    fn read<S: EventSink>(&self, database: &Database, sink: &mut S) -> Result<()> {
        let mut names = NameCache::default();
        let columns = format!("start, end, {}{}", self.name_column, thread_column::<S>());
        database.for_each_row(&columns, self.table, self.clauses, |row| {
            let id = number(row, 2);
            let name = names.get(sink, self.kind, [None, id], || {
                let name = database.string(id)?.unwrap_or_default();
                Ok(if self.kind == EventKind::CudaCall {
                    without_release(name)
                } else {
                    name
                })
            })?;
            let times = [number(row, 0), number(row, 1)];
            Ok(sink.add(Event::on_thread(
                self.kind,
                name,
                times,
                thread::<S>(row, 3),
            ))?)
        })
    }
}

/// Returns the end of a list of columns, which has the thread only if the sink needs it.
fn thread_column<S: EventSink>() -> &'static str {
    if S::NEEDS_PROCESSES {
        ", globalTid"
    } else {
        ""
    }
}

fn thread<S: EventSink>(row: &Row, column: usize) -> Option<i64> {
    S::NEEDS_PROCESSES.then(|| number(row, column))?
}

/// Turns `cudaMalloc_v3020` into `cudaMalloc`. `cuMemAlloc_v2` is a function of its own, and stays.
fn without_release(name: String) -> String {
    match name.rsplit_once("_v") {
        Some((function, release)) if release.len() == 4 => function.into(),
        _ => name,
    }
}

pub fn read_cuda(database: &Database, sink: &mut impl EventSink) -> Result<()> {
    let calls = Calls {
        kind: EventKind::CudaCall,
        table: "CUPTI_ACTIVITY_KIND_RUNTIME",
        name_column: "nameId",
        clauses: "",
    };
    calls.read(database, sink)
}

pub fn read_os(database: &Database, sink: &mut impl EventSink) -> Result<()> {
    let calls = Calls {
        kind: EventKind::OsCall,
        table: "OSRT_API",
        name_column: "nameId",
        // Class 27 is a whole call. Two other classes mark the start and the end of a long one.
        clauses: "WHERE eventClass = 27",
    };
    calls.read(database, sink)
}

pub fn read_mpi(database: &Database, sink: &mut impl EventSink) -> Result<()> {
    let tables = [
        ("MPI_P2P_EVENTS", ""),
        ("MPI_COLLECTIVES_EVENTS", ""),
        ("MPI_OTHER_EVENTS", ""),
        // One MPI_Waitall has a row for each of its requests.
        ("MPI_START_WAIT_EVENTS", "GROUP BY start, end, textId"),
    ];
    for (table, clauses) in tables {
        let calls = Calls {
            kind: EventKind::MpiCall,
            table,
            name_column: "textId",
            clauses,
        };
        calls.read(database, sink)?;
    }
    Ok(())
}

/// Reads the CPU samples, and names each after the innermost function of its stack.
///
/// An address without a symbol is named after its library, since addresses differ between ranks.
pub fn read_samples<S: EventSink>(database: &Database, sink: &mut S) -> Result<()> {
    if !database.has_table("SAMPLING_CALLCHAINS") {
        return Ok(());
    }
    let mut names = NameCache::default();
    let columns = format!(
        "symbol, module, unresolved, e.start{}",
        thread_column::<S>()
    );
    // A stack that was taken at a context switch has no cycles, and is not a sample.
    let clauses = "e CROSS JOIN SAMPLING_CALLCHAINS c ON c.id = e.id AND c.stackDepth = 0 WHERE \
         e.cpuCycles != 0";
    database.for_each_row(&columns, "COMPOSITE_EVENTS", clauses, |row| {
        let is_resolved = number(row, 2).unwrap_or(0) == 0;
        let (symbol, module) = (number(row, 0).filter(|_| is_resolved), number(row, 1));
        let name = names.get(sink, EventKind::Sample, [module, symbol], || {
            let function = database.string(symbol)?;
            let function = function.as_deref().unwrap_or("unknown function");
            let path = database.string(module)?.unwrap_or_default();
            let file = path.rsplit('/').next().unwrap_or_default();
            Ok(format!("{function} ({file})"))
        })?;
        let times = [number(row, 3), None];
        Ok(sink.add(Event::on_thread(
            EventKind::Sample,
            name,
            times,
            thread::<S>(row, 4),
        ))?)
    })
}
