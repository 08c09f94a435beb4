//! The formats that root code reads or writes.

#![forbid(unsafe_code)]

pub mod api;
pub mod duration;
pub mod fields;
pub mod gpu;
pub mod lease;
pub mod options;
pub mod perf;
pub mod reply;
pub mod resources;
pub mod sample;
pub mod step;
pub mod text;
