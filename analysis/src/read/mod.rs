//! Turns the rows of an SQLite export into events, and reads the facts of its session.
//!
//! This is the only module that knows the schema of nsys. It makes one pass over each table, in
//! memory that does not grow with the number of rows. It names and classifies events as
//! `nsys stats` does, so that the figures of the two agree.

mod calls;
mod capture_end;
mod database;
mod devices;
pub(crate) mod diagnostics;
mod event;
mod gpu;
mod mpi;
mod names;
mod nvtx;
mod python;
mod session;
#[cfg(test)]
mod tests;

pub use database::{Database, Error, Result};
pub use devices::{Devices, Hardware, Metric, MetricList, gpu_metrics};
pub use event::{Communicator, Event, EventKind, EventSink, Location, UNNAMED};
pub use session::{Session, tables_of_other_events};

/// Passes each event in the database to the sink, and returns the facts of the session.
///
/// Events come table by table, and are not sorted by time.
pub fn events(database: &Database, sink: &mut impl EventSink) -> Result<Session> {
    let capture_end = capture_end::CaptureEnd::read(database)?;
    let domains = nvtx::Domains::read(database)?;
    gpu::read(database, &capture_end, sink)?;
    mpi::read(database, &capture_end, sink)?;
    nvtx::read(database, &domains, &capture_end, sink)?;
    calls::read_cuda(database, sink)?;
    calls::read_os(database, sink)?;
    calls::read_samples(database, sink)?;
    let lacks_python_stacks = python::read(database, &domains, sink)?;
    Session::read(database, capture_end.time, lacks_python_stacks)
}

/// Names the tables that this module reads. An export needs no others.
pub fn tables_used() -> impl Iterator<Item = &'static str> {
    let single = [
        calls::CUDA_TABLE,
        calls::OS_TABLE,
        calls::SAMPLE_TABLE,
        calls::STACK_TABLE,
        mpi::RANK_TABLE,
        mpi::COMMUNICATOR_TABLE,
        nvtx::TABLE,
        diagnostics::TABLE,
    ];
    let groups = [session::TABLES, devices::TABLES, mpi::CALL_TABLES];
    groups
        .into_iter()
        .flatten()
        .chain(gpu::tables())
        .chain(single)
}
