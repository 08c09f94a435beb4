//! Reads an SQLite export in passes over its rows, with memory that does not grow with their
//! number. What counts as what follows `nsys stats`, so that the two agree.

mod busy;
mod calls;
pub mod diagnostics;
mod gpu;
mod nvtx;
mod tally;

use super::digest::{Digest, Kind};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Result, Row};
use slurm_nsys_node::nsys::report_file::{self, Format};
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use tally::Tally;

/// Tables with times that are about the profiler or the scheduler, or that are summarised.
const NOT_OTHER_EVENTS: [&str; 7] = [
    "PROFILER_OVERHEAD",
    "CUPTI_ACTIVITY_KIND_OVERHEAD",
    "DIAGNOSTIC_EVENT",
    "SCHED_EVENTS",
    "COMPOSITE_EVENTS",
    "OSRT_API",
    "NVTX_EVENTS",
];

pub struct Export {
    connection: Connection,
    /// Plain tables only: a view of someone else's could run for ever.
    tables: BTreeSet<String>,
}

fn number(row: &Row, column: usize) -> Option<i64> {
    row.get_ref(column).ok()?.as_i64().ok()
}

/// nsys stores a program's bytes as they are, valid or not.
fn text<'a>(row: &'a Row, column: usize) -> Option<Cow<'a, str>> {
    match row.get_ref(column).ok()? {
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(String::from_utf8_lossy(bytes)),
        _ => None,
    }
}

/// Of a row that begins with start and end; 0 if it has no end.
fn length(row: &Row) -> i64 {
    number(row, 1)
        .zip(number(row, 0))
        .map_or(0, |(end, start)| end.saturating_sub(start))
}

impl Export {
    fn open(path: &Path) -> Result<Export> {
        // As immutable it needs no locks, which cluster file systems often lack, and writes nothing
        // beside it.
        let escaped: String = path
            .as_os_str()
            .as_bytes()
            .iter()
            .map(|byte| format!("%{byte:02x}"))
            .collect();
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
            | OpenFlags::SQLITE_OPEN_URI
            | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(format!("file:{escaped}?immutable=1"), flags)?;
        connection.execute_batch("PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON")?;
        let mut names = connection
            .prepare("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0")?;
        let tables = names
            .query_map([], |row| row.get(0))?
            .collect::<Result<_>>()?;
        drop(names);
        Ok(Export { connection, tables })
    }

    fn has(&self, table: &str) -> bool {
        self.tables.contains(table)
    }

    /// Visits the rows of `SELECT columns FROM table rest`. nsys leaves out a table that would be
    /// empty.
    fn each(
        &self,
        columns: &str,
        table: &str,
        rest: &str,
        mut visit: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        if !self.has(table) {
            return Ok(());
        }
        let mut query = self.connection.prepare(&format!(
            "SELECT {columns} FROM \"{}\" {rest}",
            table.replace('"', "\"\"")
        ))?;
        let mut rows = query.raw_query();
        while let Some(row) = rows.next()? {
            visit(row)?;
        }
        Ok(())
    }

    fn first<T>(
        &self,
        columns: &str,
        table: &str,
        rest: &str,
        take: fn(&Row) -> Option<T>,
    ) -> Result<Option<T>> {
        let mut found = None;
        self.each(columns, table, &format!("{rest} LIMIT 1"), |row| {
            found = take(row);
            Ok(())
        })?;
        Ok(found)
    }

    fn has_rows(&self, table: &str, rest: &str) -> Result<bool> {
        Ok(self.first("1", table, rest, |_| Some(()))?.is_some())
    }

    fn string(&self, id: Option<i64>) -> Result<Option<String>> {
        let (Some(id), true) = (id, self.has("StringIds")) else {
            return Ok(None);
        };
        let mut query = self
            .connection
            .prepare_cached("SELECT value FROM StringIds WHERE id = ?")?;
        Ok(query
            .query_row([id], |row| Ok(text(row, 0).map(Cow::into_owned)))
            .optional()?
            .flatten())
    }

    /// Asked only of a report with no traced events to summarise.
    fn other_events(&self) -> Result<Vec<String>> {
        let mut found = Vec::new();
        let mut timed = self
            .connection
            .prepare("SELECT 1 FROM pragma_table_info(?) WHERE name IN ('start', 'timestamp')")?;
        for table in self
            .tables
            .iter()
            .filter(|table| !NOT_OTHER_EVENTS.contains(&table.as_str()))
        {
            if timed.exists([table])? && self.has_rows(table, "")? {
                found.push(table.clone());
            }
        }
        if self.has_rows("NVTX_EVENTS", &format!("WHERE eventType = {}", nvtx::MARK))? {
            found.push("NVTX marks".into());
        }
        Ok(found)
    }

    fn digest(&self) -> Result<Digest> {
        let (gpu, mut mpi) = (gpu::work(self)?, calls::mpi(self)?);
        let ranges = nvtx::ranges(self, &mut mpi)?;
        let tallies: [(Kind, Tally); 7] = [
            (Kind::CudaKernels, gpu.kernels),
            (Kind::CudaMemory, gpu.copies),
            (Kind::CudaApi, calls::cuda_api(self)?),
            (Kind::Nvtx, ranges),
            (Kind::Mpi, mpi),
            (Kind::OsCalls, calls::os(self)?),
            (Kind::CpuFunctions, calls::samples(self)?),
        ];
        let mut digest = Digest {
            node: self.first(
                "value",
                "TARGET_INFO_SYSTEM_ENV",
                "WHERE name = 'Hostname'",
                |row| Some(text(row, 0)?.into()),
            )?,
            elapsed: self.first("max(duration)", "ANALYSIS_DETAILS", "", |row| {
                number(row, 0)
            })?,
            busy: gpu.busy,
            has_gpu_metrics: self.has_rows("GPU_METRICS", "")?,
            diagnostics: diagnostics::in_table(self)?,
            ..Digest::default()
        };
        for (kind, tally) in tallies {
            digest.caveats.extend(tally.overflow_note(kind.title()));
            digest
                .tables
                .extend(Some((kind, tally.into_rows())).filter(|(_, rows)| !rows.is_empty()));
        }
        if self.has_rows(gpu::GRAPHS, "")? {
            digest.caveats.push(
                "kernels inside CUDA graphs count as GPU busy time, but are not listed. \
                 Pass --nsys-args=--cuda-graph-trace=node to list them."
                    .into(),
            );
        }
        if digest.tables.keys().all(|kind| *kind == Kind::CpuFunctions) {
            digest.other_events = self.other_events()?;
        }
        Ok(digest)
    }
}

pub fn database(path: &Path) -> std::result::Result<Digest, String> {
    report_file::ensure_format(path, Format::Sqlite)?;
    let explain = |error: rusqlite::Error| match error.sqlite_error_code() {
        Some(rusqlite::ErrorCode::DiskFull) => {
            "there is no room to sort it. Set TMPDIR to a folder with room.".into()
        }
        _ => format!(
            "it is corrupt, or not laid out as nsys does it ({error}). Export its report again."
        ),
    };
    let export = Export::open(path).map_err(explain)?;
    if !export.has("StringIds") {
        return Err(
            "it is an SQLite file, but no export of nsys: it has no table StringIds.".into(),
        );
    }
    export.digest().map_err(explain)
}
