//! The built-in workload of `slurm-nsys selftest`. It does a known amount of work, so that a
//! report can be compared with the constants here.
//!
//! It needs no CUDA toolkit: it loads the driver when it runs, and carries its kernels as PTX.
//! Without a GPU it still does its work on the CPU, and says why CUDA failed.

pub mod node;
mod sys;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};
use sys::cublas::Cublas;
use sys::cuda::{Buffer, Gpu};
use sys::nvtx::Nvtx;

pub const RANGE: &str = "selftest range";
pub const RANGES: u64 = 10;
/// The CPU time that is spent inside all ranges together.
pub const CPU_TIME: Duration = Duration::from_millis(500);
/// The kernel that a report must hold [`LAUNCHES`] times.
pub const KERNEL: &str = "selftest_counted";
pub const LAUNCHES: u64 = 100;
/// The kernel that runs before and after the window of [`Work::Window`].
pub const OUTSIDE_KERNEL: &str = "selftest_outside";
const OUTSIDE_LAUNCHES: u64 = 7;
/// The two differ, so that a report that swaps the directions is noticed.
pub const BYTES_TO_DEVICE: usize = 4 << 20;
pub const BYTES_TO_HOST: usize = 1 << 20;
pub const CUBLAS_CALLS: u64 = 5;
const MATRIX_SIDE: usize = 256;
/// How long the GPU is kept busy for its metrics.
const METRICS_TIME: Duration = Duration::from_secs(1);
/// How long [`Work::Cancel`] waits for its signal.
const CANCEL_TIME: Duration = Duration::from_secs(120);

/// Starts the one line that the workload prints. Slurm may put a label in front of it.
const MARK: &str = "slurm-nsys-workload: ";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Work {
    /// Kernels and cuBLAS. It is run without a profiler, to learn what works on the node at all.
    Plain,
    /// NVTX ranges, CPU time, kernels and copies.
    Whole,
    /// It is apart, since cuBLAS makes copies of its own.
    Cublas,
    /// Kernels before, between and after `cuProfilerStart` and `cuProfilerStop`.
    Window,
    /// Kernels, and then a wait for a signal that the workload does not handle.
    Cancel,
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

/// What the task that holds the allocation prints.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Allocation {
    pub job: u32,
    pub node: String,
    /// Whether the node has the folder that the reports are to go to.
    pub sees_folder: bool,
}

/// What a [`Work`] prints when it is done.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Done {
    /// As `scancel` takes it.
    pub step: String,
    /// The name of the GPU, or why CUDA failed.
    pub cuda: Result<String, String>,
    /// `None` if cuBLAS was not tried.
    pub cublas: Option<Result<(), String>>,
}

/// Finds what the workload printed, among the other output of its step.
pub fn printed<T: DeserializeOwned>(output: &str) -> Option<T> {
    output
        .lines()
        .find_map(|line| serde_json::from_str(line.split_once(MARK)?.1).ok())
}

fn print(message: &impl Serialize) -> Result<()> {
    Ok(
        io::stdout()
            .write_all(format!("{MARK}{}\n", serde_json::to_string(message)?).as_bytes())?,
    )
}

pub fn main() -> Result<()> {
    let usage = "this program is started by slurm-nsys selftest";
    let mut arguments = env::args_os().skip(1);
    let (mode, paths) = (
        arguments.next().context(usage)?,
        arguments.map(PathBuf::from).collect::<Vec<_>>(),
    );
    match mode.to_str() {
        Some("hold") => hold(paths.first().context(usage)?),
        Some("look") => print(&node::look(&paths)),
        name => perform(
            Work::ALL
                .into_iter()
                .find(|work| Some(work.name()) == name)
                .context(usage)?,
        ),
    }
}

/// Keeps the allocation until stdin closes, which it does however the selftest ends.
fn hold(folder: &Path) -> Result<()> {
    let (job, node) = (
        env::var("SLURM_JOB_ID")?.parse()?,
        env::var("SLURMD_NODENAME")?,
    );
    print(&Allocation {
        job,
        node,
        sees_folder: folder.is_dir(),
    })?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}

fn perform(work: Work) -> Result<()> {
    let nvtx = Nvtx::connect();
    // Each report gets a range, so that none is empty on a node without a GPU.
    for _ in 0..RANGES {
        nvtx.range(RANGE, || {
            compute_for(if work == Work::Whole {
                CPU_TIME / RANGES as u32
            } else {
                Duration::ZERO
            })
        });
    }
    let gpu = Gpu::open(include_str!("kernels.ptx"));
    let gpu = gpu.as_ref().map_err(String::clone);
    let cuda = gpu
        .clone()
        .and_then(|gpu| run_kernels(gpu, work).map(|()| gpu.name.clone()));
    let cublas = matches!(work, Work::Plain | Work::Cublas).then(|| multiply(gpu?));
    let step = ["SLURM_JOB_ID", "SLURM_STEP_ID"]
        .map(|name| env::var(name).unwrap_or_default())
        .join(".");
    print(&Done { step, cuda, cublas })?;
    if work == Work::Cancel {
        thread::sleep(CANCEL_TIME);
    }
    Ok(())
}

/// Goes by this thread's CPU time, so that a busy node gets as many samples as an idle one.
fn compute_for(time: Duration) {
    let used = || {
        nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID
            .now()
            .map_or(Duration::MAX, Duration::from)
    };
    let end = used().saturating_add(time);
    while used() < end {
        (0..1_000_000_u64).fold(0, |sum, number| std::hint::black_box(sum ^ number));
    }
}

/// Every launch adds 1 to each word of a buffer, so the buffer shows whether all of them ran.
fn run_kernels(gpu: &Gpu, work: Work) -> Result<(), String> {
    let buffer = gpu.upload(&vec![0; BYTES_TO_DEVICE / 4])?;
    let mut launched = 0;
    let mut launch = |kernel: &str, times: u64| {
        launched += times;
        gpu.launch(kernel, &buffer, times)
    };
    match work {
        Work::Window => {
            launch(OUTSIDE_KERNEL, OUTSIDE_LAUNCHES)?;
            gpu.profile(|| launch(KERNEL, LAUNCHES))?;
            launch(OUTSIDE_KERNEL, OUTSIDE_LAUNCHES)?;
        }
        Work::Metrics => {
            let start = Instant::now();
            while start.elapsed() < METRICS_TIME {
                launch(KERNEL, 10)?;
                // The pause keeps the trace small.
                thread::sleep(Duration::from_millis(1));
            }
        }
        _ => launch(KERNEL, LAUNCHES)?,
    }
    expect_words(
        gpu,
        &buffer,
        BYTES_TO_HOST / 4,
        launched as u32,
        "the kernels",
    )
}

/// Each element of the product of two matrices of ones is the length of their side.
fn multiply(gpu: &Gpu) -> Result<(), String> {
    let cublas = Cublas::load(gpu)?;
    let ones = vec![1_f32.to_bits(); MATRIX_SIDE * MATRIX_SIDE];
    let (factor, product) = (gpu.upload(&ones)?, gpu.upload(&ones)?);
    for _ in 0..CUBLAS_CALLS {
        cublas.square(&factor, &product, MATRIX_SIDE)?;
    }
    expect_words(
        gpu,
        &product,
        ones.len(),
        (MATRIX_SIDE as f32).to_bits(),
        "cuBLAS",
    )
}

fn expect_words(
    gpu: &Gpu,
    buffer: &Buffer,
    count: usize,
    expected: u32,
    maker: &str,
) -> Result<(), String> {
    match gpu
        .download(buffer, count)?
        .into_iter()
        .find(|word| *word != expected)
    {
        Some(word) => Err(format!(
            "{maker} computed {word:#x} in place of {expected:#x}"
        )),
        None => Ok(()),
    }
}
