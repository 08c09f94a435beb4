//! The node's GPUs.
//!
//! [`nvml`] lists those that this process can open. [`visible`] says which of them CUDA will use,
//! and [`allocation`] which of them Slurm has given to the step. [`counters`] says whether the
//! driver lets this user read their counters.

pub mod allocation;
pub mod counters;
pub mod notices;
pub mod nvml;
pub mod visible;

/// Reads one of the variables that say which GPUs a task has.
pub fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}
