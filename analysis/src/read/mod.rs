//! Turns the rows of an SQLite export into events, and reads the facts of its session.
//!
//! This is the only module that knows the schema of nsys. It makes one pass over each table, in
//! memory that does not grow with the number of rows. It names and classifies events as
//! `nsys stats` does, so that the figures of the two agree.

mod calls;
mod database;
pub(crate) mod diagnostics;
mod event;
mod gpu;
mod names;
mod nvtx;
mod session;
#[cfg(test)]
mod tests;

pub use database::{Database, Error, Result};
pub use event::{Event, EventKind, EventSink, Location, NameId, UNNAMED};
pub use session::{Session, tables_of_other_events};

/// Passes each event in the database to the sink, and returns the facts of the session.
///
/// Events come table by table, and are not sorted by time.
pub fn events(database: &Database, sink: &mut impl EventSink) -> Result<Session> {
    gpu::read(database, sink)?;
    calls::read_mpi(database, sink)?;
    nvtx::read(database, sink)?;
    calls::read_cuda(database, sink)?;
    calls::read_os(database, sink)?;
    calls::read_samples(database, sink)?;
    Session::read(database)
}
