//! Calls on the CPU, and its samples.

use super::tally::Tally;
use super::{Export, length, number};
use crate::summary::digest::Stat;
use rusqlite::Result;

/// The class of a whole call. Two others mark the start and the end of a long one.
const OS_CALL: i64 = 27;

fn add_named(
    export: &Export,
    tally: &mut Tally,
    [column, table, rest]: [&str; 3],
    tidy: fn(String) -> String,
) -> Result<()> {
    export.each(&format!("start, end, {column}"), table, rest, |row| {
        let id = number(row, 2);
        tally.add_by([None, id], Stat::one(length(row), 0), || {
            Ok(export.string(id)?.map(tidy))
        })
    })
}

fn named(export: &Export, source: [&str; 3], tidy: fn(String) -> String) -> Result<Tally> {
    let mut tally = Tally::default();
    add_named(export, &mut tally, source, tidy).map(|()| tally)
}

/// `cudaMalloc_v3020` is `cudaMalloc`, but `cuMemAlloc_v2` is a function of its own.
fn without_release(name: String) -> String {
    match name.rsplit_once("_v") {
        Some((function, release)) if release.len() == 4 => function.into(),
        _ => name,
    }
}

pub fn cuda_api(export: &Export) -> Result<Tally> {
    named(
        export,
        ["nameId", "CUPTI_ACTIVITY_KIND_RUNTIME", ""],
        without_release,
    )
}

pub fn os(export: &Export) -> Result<Tally> {
    named(
        export,
        [
            "nameId",
            "OSRT_API",
            &format!("WHERE eventClass = {OS_CALL}"),
        ],
        |name| name,
    )
}

pub fn mpi(export: &Export) -> Result<Tally> {
    let mut tally = Tally::default();
    let tables = [
        ("MPI_P2P_EVENTS", ""),
        ("MPI_COLLECTIVES_EVENTS", ""),
        ("MPI_OTHER_EVENTS", ""),
        // One MPI_Waitall has a row for each of its requests.
        ("MPI_START_WAIT_EVENTS", "GROUP BY start, end, textId"),
    ];
    for (table, rest) in tables {
        add_named(export, &mut tally, ["textId", table, rest], |name| name)?;
    }
    Ok(tally)
}

/// By the function that ran, not by its callers. An address without a name counts for its library:
/// it differs from rank to rank.
pub fn samples(export: &Export) -> Result<Tally> {
    let mut tally = Tally::default();
    if !export.has("SAMPLING_CALLCHAINS") {
        return Ok(tally);
    }
    // A stack that was taken at a context switch has no cycles, and is no sample.
    let rest = "e CROSS JOIN SAMPLING_CALLCHAINS c ON c.id = e.id AND c.stackDepth = 0 WHERE \
         e.cpuCycles != 0";
    export.each(
        "symbol, module, unresolved",
        "COMPOSITE_EVENTS",
        rest,
        |row| {
            let (symbol, module) = (
                number(row, 0).filter(|_| number(row, 2).unwrap_or(0) == 0),
                number(row, 1),
            );
            tally.add_by([module, symbol], Stat::one(1, 0), || {
                let (function, path) = (
                    export.string(symbol)?,
                    export.string(module)?.unwrap_or_default(),
                );
                let file = path.rsplit('/').next().unwrap_or_default();
                Ok(Some(format!(
                    "{} ({file})",
                    function.as_deref().unwrap_or("unknown function")
                )))
            })
        },
    )?;
    Ok(tally)
}
