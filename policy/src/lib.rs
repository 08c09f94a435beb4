//! What the plugin and the runner agree on: the user's request, the operator's
//! policy file, and the records that pass between them.
#![forbid(unsafe_code)]

pub mod duration;
pub mod file;
pub mod handoff;
pub mod injection;
pub mod options;
pub mod request;
pub mod text;
pub mod trust;
