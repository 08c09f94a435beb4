//! Converts, reads and summarises reports.

#![forbid(unsafe_code)]

pub mod children;
pub mod convert;
pub mod parallel;
pub mod summary;
