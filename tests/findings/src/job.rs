//! Simulates data-parallel training: each worker loads a batch, computes, and reduces with NCCL.

use crate::export::{Export, MS};
use std::path::Path;

const ALL_REDUCE: &str = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096>)";

/// The ranges that the program has around each iteration. Both kinds have others inside them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ranges {
    None,
    Plain,
    Numbered,
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub workers: Vec<usize>,
    /// The iterations in which they lose time. If this is empty, they lose it in all.
    pub iterations: Vec<usize>,
    pub ms: f64,
    /// They lose it in the range `data`, and not in the kernel `gemm` of `forward`.
    pub is_on_host: bool,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub seed: u64,
    pub workers: usize,
    pub iterations: usize,
    /// Each of the two passes computes for this long, give or take the share `jitter`.
    pub pass_ms: f64,
    pub jitter: f64,
    pub transfer_ms: f64,
    /// The backward pass has this many collectives.
    pub buckets: usize,
    pub ranges: Ranges,
    /// The host is an iteration ahead of its GPU, and does not wait for it within the iteration.
    pub runs_ahead: bool,
    pub faults: Vec<Fault>,
    /// The clocks of the workers are up to this far apart.
    pub skew_ms: f64,
    /// The capture of each odd worker misses this many iterations at the start.
    pub missed: usize,
}

impl Default for Job {
    fn default() -> Job {
        Job {
            seed: 1,
            workers: 4,
            iterations: 20,
            pass_ms: 40.0,
            jitter: 0.02,
            transfer_ms: 4.0,
            buckets: 1,
            ranges: Ranges::Plain,
            runs_ahead: false,
            faults: Vec::new(),
            skew_ms: 1000.0,
            missed: 0,
        }
    }
}

/// The times up to which a worker's host and GPU are busy.
#[derive(Clone, Copy, Default)]
struct Clocks {
    host: f64,
    gpu: f64,
}

impl Clocks {
    /// Launches a kernel, and returns the launch's time and the kernel's start.
    fn launch(&mut self) -> (f64, f64) {
        self.host += 0.02;
        (self.host - 0.01, self.gpu.max(self.host))
    }
}

impl Job {
    /// Draws a balanced job. With `has_fault`, one worker then loses 10% to 40% of the run.
    pub fn random(seed: u64, has_fault: bool) -> Job {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut job = Job {
            seed,
            workers: random.choice([2, 2, 3, 4, 8, 16]).unwrap(),
            iterations: random.usize(10..60),
            pass_ms: 5.0 + 100.0 * random.f64(),
            jitter: 0.1 * random.f64(),
            transfer_ms: 1.0 + 4.0 * random.f64(),
            buckets: random.choice([1, 1, 3]).unwrap(),
            ranges: random
                .choice([Ranges::None, Ranges::Plain, Ranges::Numbered])
                .unwrap(),
            runs_ahead: random.bool(),
            missed: random.choice([0, 0, 0, 2]).unwrap(),
            ..Job::default()
        };
        let iteration_ms =
            2.0 * job.pass_ms * (1.0 + job.jitter) + job.transfer_ms * job.buckets as f64 + 1.0;
        let share = 0.1 + 0.3 * random.f64().powi(2);
        let lost = job.iterations as f64 * iteration_ms * share / (1.0 - share);
        let stalls = random.choice([0, 0, 1, 3]).unwrap();
        let iterations = random.choose_multiple(3..job.iterations, stalls);
        let (count, is_on_host) = (
            if stalls == 0 { job.iterations } else { stalls },
            random.bool(),
        );
        // The worker must first make up for the others' jitter, and for the lead of its host.
        let hidden = job.pass_ms * job.jitter
            + if is_on_host && job.runs_ahead {
                iteration_ms
            } else {
                0.0
            };
        let fault = Fault {
            workers: vec![random.usize(..job.workers)],
            iterations,
            ms: lost / count as f64 + hidden,
            is_on_host,
        };
        job.faults.extend(has_fault.then_some(fault));
        job
    }

    fn lost_ms(&self, worker: usize, iteration: usize, on_host: bool) -> f64 {
        let applies = |fault: &&Fault| {
            fault.is_on_host == on_host
                && fault.workers.contains(&worker)
                && (fault.iterations.is_empty() || fault.iterations.contains(&iteration))
        };
        self.faults
            .iter()
            .filter(applies)
            .map(|fault| fault.ms)
            .sum()
    }

    /// Writes `rankN.sqlite` for each worker, each as a copy of the `template` if there is one.
    pub fn write(&self, directory: &Path, template: Option<&Path>) {
        let mut skews = fastrand::Rng::with_seed(self.seed + 1);
        let open = |worker: usize| {
            let path = directory.join(format!("rank{worker}.sqlite"));
            if let Some(template) = template {
                std::fs::copy(template, &path).unwrap();
            }
            let mut export = Export::open(&path);
            (export.pid, export.device) = (1000 + worker as i64, worker as i64 % 8);
            // A capture may start at any time before the work, and its node's clock may be wrong.
            export.offset = (skews.f64() * self.skew_ms).round();
            let error = (skews.f64() * self.skew_ms * MS as f64) as i64;
            export.sql(&format!(
                "UPDATE TARGET_INFO_SESSION_START_TIME SET utcEpochNs = utcEpochNs + {error}"
            ));
            export
        };
        let mut exports = Vec::from_iter((0..self.workers).map(open));
        let (mut clocks, mut random) = (
            vec![Clocks::default(); self.workers],
            fastrand::Rng::with_seed(self.seed),
        );
        for iteration in 0..self.iterations {
            self.iterate(iteration, &mut clocks, &mut exports, &mut random);
        }
        for (export, clocks) in exports.into_iter().zip(clocks) {
            export.finish(clocks.gpu + 50.0);
        }
    }

    fn iterate(
        &self,
        iteration: usize,
        clocks: &mut [Clocks],
        exports: &mut [Export],
        random: &mut fastrand::Rng,
    ) {
        let mut pass_ms = || self.pass_ms * (1.0 + self.jitter * (2.0 * random.f64() - 1.0));
        let is_seen = |worker: usize| worker.is_multiple_of(2) || iteration >= self.missed;
        let kernel = |export: &mut Export, worker, name, launched, times| {
            if is_seen(worker) {
                let launch = export.launch(launched);
                export.kernel(name, times, launch);
            }
        };
        let before = clocks.to_vec();
        let mut phases = Vec::new();
        for (worker, (own, export)) in clocks.iter_mut().zip(&mut *exports).enumerate() {
            own.host += 1.0 + self.lost_ms(worker, iteration, true);
            let (loaded, (launched, start)) = (own.host, own.launch());
            own.gpu = start + pass_ms() + self.lost_ms(worker, iteration, false);
            kernel(
                export,
                worker,
                "void gemm<float>(float *)",
                launched,
                [start, own.gpu],
            );
            phases.push([loaded, own.host]);
        }
        for _ in 0..self.buckets {
            for (worker, (own, export)) in clocks.iter_mut().zip(&mut *exports).enumerate() {
                let (launched, start) = own.launch();
                own.gpu = start + pass_ms() / self.buckets as f64;
                kernel(export, worker, "gradient", launched, [start, own.gpu]);
            }
            let launches = Vec::from_iter(clocks.iter_mut().map(Clocks::launch));
            let end =
                launches.iter().map(|(_, start)| *start).fold(0.0, f64::max) + self.transfer_ms;
            for (worker, (launched, start)) in launches.into_iter().enumerate() {
                clocks[worker].gpu = end;
                kernel(
                    &mut exports[worker],
                    worker,
                    ALL_REDUCE,
                    launched,
                    [start, end],
                );
            }
        }
        for (worker, (own, export)) in clocks.iter_mut().zip(exports).enumerate() {
            let (start, [loaded, forward], backward) =
                (before[worker].host, phases[worker], own.host);
            own.host = own.host.max(if self.runs_ahead {
                before[worker].gpu
            } else {
                own.gpu
            }) + 0.01;
            if self.ranges != Ranges::None && is_seen(worker) {
                let step = if self.ranges == Ranges::Numbered {
                    format!("ProfilerStep#{}", iteration + 100)
                } else {
                    "step".into()
                };
                let ranges = [
                    (&*step, [start, own.host]),
                    ("data", [start, loaded]),
                    ("forward", [loaded, forward]),
                    ("backward", [forward, backward]),
                ];
                for (name, times) in ranges {
                    export.range(name, times);
                }
            }
        }
    }
}
