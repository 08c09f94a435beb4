//! Reads what threads did in CUDA and in the operating system, and their CPU samples.

use super::database::{Database, Result, number};
use super::event::{Event, EventKind, EventSink};
use super::names::NameCache;

pub const CUDA_TABLE: &str = "CUPTI_ACTIVITY_KIND_RUNTIME";
pub const OS_TABLE: &str = "OSRT_API";
pub const SAMPLE_TABLE: &str = "COMPOSITE_EVENTS";
pub const STACK_TABLE: &str = "SAMPLING_CALLCHAINS";

/// Turns `cudaMalloc_v3020` into `cudaMalloc`. `cuMemAlloc_v2` is a function of its own, and stays.
fn without_release(name: String) -> String {
    match name.rsplit_once("_v") {
        Some((function, release)) if release.len() == 4 => function.into(),
        _ => name,
    }
}

pub fn read_cuda(database: &Database, sink: &mut impl EventSink) -> Result<()> {
    let column = |name| database.column_or_null(CUDA_TABLE, name);
    let (thread, correlation) = (column("globalTid")?, column("correlationId")?);
    let columns = format!("start, end, nameId, {thread}, {correlation}");
    // A row of class 67 repeats a call, to hold its backtrace.
    let clauses = format!("WHERE {} IS NOT 67", column("eventClass")?);
    let (kind, mut names) = (EventKind::CudaCall, NameCache::new());
    database.for_each_row(&columns, CUDA_TABLE, &clauses, |row| {
        let id = number(row, 2);
        let name = names.get(sink, kind, [None, id], || {
            Ok(without_release(database.string(id)?.unwrap_or_default()))
        })?;
        let times = [number(row, 0), number(row, 1)];
        Ok(sink.add(Event {
            correlation: number(row, 4).map(|id| id as u32),
            ..Event::on_thread(kind, name, times, number(row, 3))
        })?)
    })
}

pub fn read_os(database: &Database, sink: &mut impl EventSink) -> Result<()> {
    let thread = database.column_or_null(OS_TABLE, "globalTid")?;
    let (kind, mut names) = (EventKind::OsCall, NameCache::new());
    // Class 27 is a whole call. Two other classes mark the start and the end of a long one.
    let (columns, clauses) = (
        format!("start, end, nameId, {thread}"),
        "WHERE eventClass = 27",
    );
    database.for_each_row(&columns, OS_TABLE, clauses, |row| {
        let id = number(row, 2);
        let name = names.get(sink, kind, [None, id], || {
            Ok(database.string(id)?.unwrap_or_default())
        })?;
        let times = [number(row, 0), number(row, 1)];
        Ok(sink.add(Event::on_thread(kind, name, times, number(row, 3)))?)
    })
}

/// Names a sample as `function (file)`.
pub fn function_name(function: Option<String>, path: Option<String>) -> String {
    let function = function.as_deref().unwrap_or("unknown function");
    let file = path.as_deref().and_then(|path| path.rsplit('/').next());
    format!("{function} ({})", file.unwrap_or_default())
}

/// Reads the CPU samples, and names each after the innermost function of its stack.
///
/// An address without a symbol is named after its library, since addresses differ between ranks.
pub fn read_samples(database: &Database, sink: &mut impl EventSink) -> Result<()> {
    if !database.has_table(STACK_TABLE) {
        return Ok(());
    }
    let (kind, mut names) = (EventKind::Sample, NameCache::new());
    let thread = database.column_or_null(SAMPLE_TABLE, "globalTid")?;
    let columns = format!("symbol, module, unresolved, e.start, {thread}");
    // A stack that was taken at a context switch has no cycles, and is not a sample.
    let clauses = format!(
        "e CROSS JOIN {STACK_TABLE} c ON c.id = e.id AND c.stackDepth = 0 WHERE e.cpuCycles != 0"
    );
    database.for_each_row(&columns, SAMPLE_TABLE, &clauses, |row| {
        let is_resolved = number(row, 2).unwrap_or(0) == 0;
        let (symbol, module) = (number(row, 0).filter(|_| is_resolved), number(row, 1));
        let name = names.get(sink, kind, [module, symbol], || {
            Ok(function_name(
                database.string(symbol)?,
                database.string(module)?,
            ))
        })?;
        Ok(sink.add(Event::on_thread(
            kind,
            name,
            [number(row, 3), None],
            number(row, 4),
        ))?)
    })
}
