//! The operator's policy file, and the decision that follows from it.

#![forbid(unsafe_code)]

pub mod decision;
pub mod file;
pub mod squeue;
pub mod trust;
