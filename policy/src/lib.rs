//! Reads the operators' policy file, and decides what a task is granted. docs/policy.md describes
//! the file.
//!
//! The setuid helper links this crate, so all of it counts as root code. The plugin, the runner and
//! `slurm-nsys` also use it as the user, to read defaults and to predict the helper's decision.
//!
//! - [`trust`] checks that only root can have written a file.
//! - [`mod@file`] reads and parses the policy.
//! - [`decision`] selects a rule and makes the grant. Start with [`decision::decide`].
//! - [`squeue`] builds the query for the facts that only Slurm knows, and reads its answer.

#![forbid(unsafe_code)]

pub mod decision;
pub mod file;
pub mod squeue;
pub mod trust;
