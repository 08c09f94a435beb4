//! Reads what an export says about its capture as a whole.

use super::database::{Database, Result, number, text};
use super::devices::{self, Devices};
use super::{diagnostics, mpi, nvtx};
use std::collections::BTreeMap;

pub const TABLES: [&str; 4] = [
    "StringIds",
    "ANALYSIS_DETAILS",
    "TARGET_INFO_SYSTEM_ENV",
    "TARGET_INFO_SESSION_START_TIME",
];

/// These tables have times, but they are about the profiler or the scheduler, or their rows that
/// matter have been read as events.
const NOT_OTHER_EVENTS: [&str; 7] = [
    "PROFILER_OVERHEAD",
    "CUPTI_ACTIVITY_KIND_OVERHEAD",
    "DIAGNOSTIC_EVENT",
    "SCHED_EVENTS",
    "COMPOSITE_EVENTS",
    "OSRT_API",
    "NVTX_EVENTS",
];

/// The facts of one capture, apart from its events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Session {
    pub node: Option<String>,
    /// When the session started by its node's clock, in nanoseconds since 1970.
    pub start_utc_ns: Option<i64>,
    pub elapsed_ns: Option<i64>,
    pub has_gpu_metrics: bool,
    pub devices: Devices,
    /// The rank in `MPI_COMM_WORLD` of each process that has one.
    pub mpi_ranks: BTreeMap<u32, u32>,
    /// There are Python samples, but the export has left out their stacks.
    pub lacks_python_stacks: bool,
    /// The warnings and errors of nsys, or `None` if the export leaves them out.
    pub diagnostics: Option<Vec<String>>,
}

impl Session {
    pub(super) fn read(
        database: &Database,
        elapsed_ns: Option<i64>,
        lacks_python_stacks: bool,
    ) -> Result<Session> {
        let first_number = |column, table| database.first(column, table, "", |row| number(row, 0));
        Ok(Session {
            node: database.first(
                "value",
                "TARGET_INFO_SYSTEM_ENV",
                "WHERE name = 'Hostname'",
                |row| Some(text(row, 0)?.into()),
            )?,
            // The events are of use without this, so an export is not refused for the lack of it.
            start_utc_ns: first_number("utcEpochNs", "TARGET_INFO_SESSION_START_TIME")
                .unwrap_or(None),
            elapsed_ns,
            has_gpu_metrics: database.has_rows(devices::METRIC_TABLE, "")?,
            devices: Devices::read(database)?,
            mpi_ranks: mpi::ranks(database)?,
            lacks_python_stacks,
            diagnostics: diagnostics::in_table(database)?,
        })
    }
}

/// Names the tables that have timed rows. For a database that gave no events but CPU samples, these
/// hold what the reader does not understand.
pub fn tables_of_other_events(database: &Database) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for table in database
        .tables()
        .filter(|table| !NOT_OTHER_EVENTS.contains(table))
    {
        let has_times =
            database.has_column(table, "start")? || database.has_column(table, "timestamp")?;
        if has_times && database.has_rows(table, "")? {
            found.push(table.into());
        }
    }
    if nvtx::has_marks(database)? {
        found.push("NVTX marks".into());
    }
    Ok(found)
}
