//! The built-in workload of `slurm-nsys selftest`. It does a known amount of work, so that a
//! report can be compared with the constants in `spec`.
//!
//! It needs no CUDA toolkit: it loads the driver when it runs, and carries its kernels as PTX.
//! Without a GPU it still does its work on the CPU, and says why CUDA failed.

pub(crate) mod node;
pub(crate) mod spec;
mod sys;

use anyhow::{Context, Result};
use spec::{
    Allocation, BYTES_TO_DEVICE, BYTES_TO_HOST, CPU_TIME, CUBLAS_CALLS, Done, KERNEL, LAUNCHES,
    OUTSIDE_KERNEL, RANGE, RANGES, Work, print,
};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, io, thread};
use sys::cublas::Cublas;
use sys::cuda::{Buffer, Gpu};
use sys::nvtx::Nvtx;

const OUTSIDE_LAUNCHES: u64 = 7;
const MATRIX_SIDE: usize = 256;
/// The GPU is kept busy for this long, so that its metrics have samples.
const METRICS_TIME: Duration = Duration::from_secs(1);
/// [`Work::Cancel`] waits this long for its signal.
const CANCEL_TIME: Duration = Duration::from_secs(120);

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
fn hold(directory: &Path) -> Result<()> {
    let (job, node) = (
        env::var("SLURM_JOB_ID")?.parse()?,
        env::var("SLURMD_NODENAME")?,
    );
    print(&Allocation {
        job,
        node,
        sees_directory: directory.is_dir(),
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

/// Computes until this thread has used `time` on the CPU, so that a busy node gets as many samples
/// as an idle one.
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

/// Runs the kernels for this work. Every launch adds 1 to each word of a buffer, so the buffer
/// shows whether all of them ran.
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

/// Multiplies two matrices of ones with cuBLAS. Each element of the product must be the length of
/// their side.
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
