//! x

#![forbid(unsafe_code)]

pub mod handoff;
pub mod injection;
pub mod manifest;
pub mod namespace;
pub mod notice;
pub mod request;
