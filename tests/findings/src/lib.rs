//! Writes the SQLite exports of jobs that never ran, for tests that have no GPU.
//!
//! [`Export`] writes single rows, and [`Job`] simulates data-parallel training with a planted
//! fault.

mod export;
mod job;

pub use export::{Export, MS};
pub use job::{Fault, Job, Ranges};
