//! What GPUs did: kernels, copies and busy time, in one pass.

use super::busy::Spans;
use super::tally::Tally;
use super::{Export, number};
use crate::summary::digest::{Busy, Stat};
use rusqlite::{Result, Row, ffi};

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

pub struct Work {
    pub kernels: Tally,
    pub copies: Tally,
    /// `None` if no GPU worked.
    pub busy: Option<Busy>,
}

/// As when SQLite cannot sort.
fn no_room(_: std::io::Error) -> rusqlite::Error {
    rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_FULL), None)
}

pub fn work(export: &Export) -> Result<Work> {
    let (mut kernels, mut copies, mut spans) =
        (Tally::default(), Tally::default(), Spans::default());
    // `visit` gets a row with these further columns from the fourth on, and its length.
    let mut each = |table: &str, columns: &str, visit: &mut dyn FnMut(&Row, i64) -> Result<()>| {
        export.each(
            &format!("start, end, deviceId{columns}"),
            table,
            "",
            |row| {
                let start = number(row, 0).unwrap_or(0);
                let end = number(row, 1).unwrap_or(start);
                spans
                    .add([start, end, number(row, 2).unwrap_or(0)])
                    .map_err(no_room)?;
                visit(row, end.saturating_sub(start))
            },
        )
    };
    each(
        "CUPTI_ACTIVITY_KIND_KERNEL",
        ", demangledName",
        &mut |row, length| {
            let name = number(row, 3);
            kernels.add_by([None, name], Stat::one(length, 0), || export.string(name))
        },
    )?;
    each(
        "CUPTI_ACTIVITY_KIND_MEMCPY",
        ", bytes, copyKind",
        &mut |row, length| {
            let kind = number(row, 4).unwrap_or(0);
            copies.add_by(
                [None, Some(kind)],
                Stat::one(length, number(row, 3).unwrap_or(0)),
                || {
                    let known = usize::try_from(kind).ok().and_then(|kind| COPIES.get(kind));
                    Ok(Some(format!(
                        "[CUDA memcpy {}]",
                        known.map_or(format!("kind {kind}"), |name| name.to_string())
                    )))
                },
            )
        },
    )?;
    each(
        "CUPTI_ACTIVITY_KIND_MEMSET",
        ", bytes",
        &mut |row, length| {
            copies.add(
                "[CUDA memset]",
                Stat::one(length, number(row, 3).unwrap_or(0)),
            );
            Ok(())
        },
    )?;
    each(GRAPHS, "", &mut |_, _| Ok(()))?;
    Ok(Work {
        kernels,
        copies,
        busy: spans.busy().map_err(no_room)?,
    })
}
