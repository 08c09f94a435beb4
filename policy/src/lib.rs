//! What the plugin, the helper and the runner agree on: the user's request, the operator's
//! policy file, the decision, and the records that pass between them.
#![forbid(unsafe_code)]

pub mod decision;
pub mod duration;
pub mod fields;
pub mod file;
pub mod gpu;
pub mod handoff;
pub mod injection;
pub mod lease;
pub mod options;
pub mod perf;
pub mod reply;
pub mod request;
pub mod squeue;
pub mod step;
pub mod text;
pub mod trust;
