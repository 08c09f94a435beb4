//! Defines the formats that root code reads or writes, and the value types in them.
//!
//! The setuid helper links this crate, so all of it counts as root code. The other crates use it,
//! as the user, for the other end of each format. Code that root does not need belongs in
//! `slurm-nsys-job` or `slurm-nsys-node`.
//!
//! The formats, in the order in which a task meets them, are these:
//!
//! - [`step`] is the record that the plugin writes for the helper, with the user's [`options`].
//! - [`reply`] is the helper's answer. Both are encoded as [`fields`].
//! - [`lease`] is the node's state: who holds which [`resources`], and what has been changed.
//! - [`perf`] is the request to the perf broker, with the list of what the broker allows.
//!
//! [`api`], [`capture`], [`duration`], [`gpu`] and [`sample`] hold values that both options and the
//! policy use.
//! [`counters`] finds the device node that grants the GPUs' counters, and [`text`] makes untrusted text safe to print.

#![forbid(unsafe_code)]

pub mod api;
pub mod capture;
pub mod counters;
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
