//! The helper, installed setuid, on a node with the GPU doubles: see `make privileged`.
//! SECURITY.md maps the helper's duties to these tests.

mod benchmark;
mod broker_life;
mod callers;
mod counters;
mod crashes;
mod doctor;
mod files;
mod gpus;
mod inheritance;
mod leases;
mod leases_only;
mod neighbours;
mod probes;
mod rules;
mod undo;

/// The options of a step that has a use for all three leases.
pub const EVERYTHING: &str = "--exclusive --nsys-gpu-metrics";
