//! What the selftest and its workload agree on: the kinds and amounts of work, and the messages
//! that the workload prints.

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, Write};
use std::time::Duration;

pub const RANGE: &str = "selftest range";
pub const RANGES: u64 = 10;
/// The CPU time that is spent inside all ranges together.
pub const CPU_TIME: Duration = Duration::from_millis(500);
/// The kernel that a report must hold [`LAUNCHES`] times.
pub const KERNEL: &str = "selftest_counted";
pub const LAUNCHES: u64 = 100;
/// The kernel that runs before and after the window of [`Work::Window`].
pub const OUTSIDE_KERNEL: &str = "selftest_outside";
/// The two sizes differ, so that a report that swaps the directions is noticed.
pub const BYTES_TO_DEVICE: usize = 4 << 20;
pub const BYTES_TO_HOST: usize = 1 << 20;
pub const CUBLAS_CALLS: u64 = 5;

/// This text starts the one line that the workload prints. Slurm may put a label in front of it.
const MARK: &str = "slurm-nsys-workload: ";

/// Names what the workload does in one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Work {
    /// Runs kernels and cuBLAS. This step has no profiler, and shows what works on the node at all.
    Plain,
    /// Makes NVTX ranges, spends CPU time, runs kernels and copies memory.
    Whole,
    /// Calls cuBLAS. That needs a step of its own, since cuBLAS makes copies that would spoil the
    /// count.
    Cublas,
    /// Runs kernels before, between and after `cuProfilerStart` and `cuProfilerStop`.
    Window,
    /// Runs kernels, and then waits for a signal that the workload does not handle.
    Cancel,
    /// Keeps the GPU busy while its metrics are sampled.
    Metrics,
}

impl Work {
    pub const ALL: [Work; 6] = [
        Work::Plain,
        Work::Whole,
        Work::Cublas,
        Work::Window,
        Work::Cancel,
        Work::Metrics,
    ];

    pub fn name(self) -> &'static str {
        ["plain", "whole", "cublas", "window", "cancel", "metrics"][self as usize]
    }
}

/// The message of the task that holds the allocation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Allocation {
    pub job: u32,
    pub node: String,
    /// This is true if the node sees the directory that the reports are to go to.
    #[serde(rename = "sees_folder")]
    pub sees_directory: bool,
}

/// The message that the workload prints when its [`Work`] is done.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Done {
    /// The step's id, in the form that `scancel` takes.
    pub step: String,
    /// The name of the GPU, or why CUDA failed.
    pub cuda: Result<String, String>,
    /// The outcome of the cuBLAS calls, or `None` if they were not tried.
    pub cublas: Option<Result<(), String>>,
}

/// Finds what the workload printed, among the other output of its step.
pub fn printed<T: DeserializeOwned>(output: &str) -> Option<T> {
    output
        .lines()
        .find_map(|line| serde_json::from_str(line.split_once(MARK)?.1).ok())
}

pub fn print(message: &impl Serialize) -> Result<()> {
    Ok(
        io::stdout()
            .write_all(format!("{MARK}{}\n", serde_json::to_string(message)?).as_bytes())?,
    )
}
