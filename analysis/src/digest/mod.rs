//! Reduces the events of one capture to a [`Digest`], whose size does not grow with their number.
//!
//! 1. `census` takes the events from the reader, folds their names, and sorts them by time. From
//!    its counts, `marker` finds each process's loop and `workers` tells workers from auxiliaries.
//! 2. `plan` goes through the sorted events, and cuts each worker's time into rounds.
//! 3. `sweep` goes through them again. It sums them by name, splits each GPU's time, and notes how
//!    long the worker waited in each round and where the rest of the round went.
//!
//! A timeline takes the place of the last step, through `slices`.
//!
//! Nothing here compares the times of two captures, so no result depends on the nodes' clocks.

mod busy;
mod capture;
mod census;
mod cuts;
mod ending;
mod fold;
mod gpu;
mod launches;
mod marker;
mod meetings;
pub mod model;
mod names;
mod pace;
mod plan;
mod profile;
mod record;
mod role;
mod scope;
mod slices;
mod sort;
mod span;
mod stacks;
mod sweep;
mod table;
mod top_kernel;
mod workers;

pub use busy::Busy;
pub(crate) use fold::words;
pub(crate) use gpu::EXPLAINING_SHARE;
pub(crate) use pace::PARTS_OF_A_PACE;
pub use scope::Scope;
pub use slices::{Place, Slice, Slices};
pub(crate) use span::WARM_UP_FACTOR;
pub use table::{Kind, OTHERS, Stat, Unit};
pub(crate) use workers::MAX_START_UP_SAMPLES;

use crate::export::Extract;
use crate::read::{self, Database, Metric, Session};
use capture::{Capture, no_space};
use model::{Rows, Worker};
use names::{MAX_BYTES_OF_ALL_NAMES, MAX_NAMES};
use record::{MAX_TIME, intersection, length};
use role::Role;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const GRAPHS_CAVEAT: &str = "each CUDA graph counts as one kernel, and NCCL inside it as compute. \
                             Pass --nsys-args=--cuda-graph-trace=node to see the kernels in \
                             graphs.";
const PYTHON_CAVEAT: &str = "the export lacks the stacks of the Python samples. Give the \
                             .nsys-rep alone, with nsys 2025.1 or later as --nsys-use, or open it \
                             in Nsight Systems.";

/// What the summary needs of one capture. The cache stores this as JSON.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Digest {
    pub node: Option<String>,
    pub start_utc_ns: Option<i64>,
    pub elapsed: Option<i64>,
    /// This is `None` if no GPU did any work.
    pub busy: Option<Busy>,
    pub has_gpu_metrics: bool,
    pub metrics: Vec<Metric>,
    /// The sums of all processes by raw name. A table with no rows is left out.
    pub tables: BTreeMap<Kind, Vec<(String, Stat)>>,
    pub workers: Vec<Worker>,
    /// The sums of the processes that are not workers.
    pub auxiliaries: Rows,
    /// These four ignore the scope. The first lists the tables in which the capture has events.
    pub recorded: BTreeSet<Kind>,
    pub samples: u64,
    /// The launches of the processes that have no kernel.
    pub launches_without_kernels: u64,
    /// Each process has at least as many kernels as launches, and some have any.
    pub has_all_kernels: bool,
    /// If the capture has no traced events to summarise, this names the tables of the export that
    /// hold other events.
    pub other_events: Vec<String>,
    /// The warnings and errors of nsys in its own words, or `None` if the export leaves them out.
    pub diagnostics: Option<Vec<String>>,
    /// Sentences for the user on what the figures leave out.
    pub caveats: Vec<String>,
    /// The same for what only `tables` leaves out.
    pub raw_caveats: Vec<String>,
    /// A caveat is about the tools that were at hand, so a later command may do better.
    pub is_provisional: bool,
}

impl Digest {
    /// Starts a digest with the facts that do not depend on the scope.
    fn of_facts(capture: &Capture, session: &Session) -> Digest {
        let too_many = |table: &Kind| {
            format!(
                "{}: there are more than {MAX_NAMES} names, or {} MiB of them. The later ones are \
                 summed as {OTHERS}.",
                table.title(),
                MAX_BYTES_OF_ALL_NAMES >> 20
            )
        };
        let has_graphs = capture
            .names
            .labels
            .iter()
            .any(|label| label.role == Role::Graph);
        let mut caveats = Vec::from_iter(capture.names.label_overflows.iter().map(too_many));
        caveats.extend(has_graphs.then(|| GRAPHS_CAVEAT.into()));
        caveats.extend(session.lacks_python_stacks.then(|| PYTHON_CAVEAT.into()));
        let processes = || capture.processes.iter();
        Digest {
            node: session.node.clone(),
            start_utc_ns: session.start_utc_ns,
            has_gpu_metrics: session.has_gpu_metrics,
            recorded: capture
                .names
                .labels
                .iter()
                .map(|label| label.role.table())
                .collect(),
            samples: processes().map(|process| process.samples).sum(),
            launches_without_kernels: processes()
                .filter(|process| process.kernels == 0)
                .map(|process| process.launches)
                .sum(),
            has_all_kernels: processes().all(|process| process.kernels >= process.launches)
                && processes().any(|process| process.launches > 0),
            diagnostics: session.diagnostics.clone(),
            caveats,
            raw_caveats: capture.names.raw_overflows.iter().map(too_many).collect(),
            ..Digest::default()
        }
    }

    pub fn read(database: &Database, scope: &Scope) -> read::Result<Digest> {
        let (mut capture, session) = Capture::read(database, scope)?;
        let mut digest = Digest::of_facts(&capture, &session);
        let (plans, covered) = capture.plans(scope).map_err(no_space)?;

        let mut spans_of_gpus = BTreeMap::new();
        for (process, plan) in capture.processes.iter().zip(&plans) {
            for (device, span) in process.devices.iter().zip(&plan.spans) {
                spans_of_gpus.insert(session.devices.number(process.pid, *device), span.clone());
            }
        }
        let span_of = |gpu| {
            spans_of_gpus
                .get(&Some(gpu))
                .or(spans_of_gpus.get(&None))
                .unwrap_or(&covered)
                .clone()
        };
        digest.metrics = read::gpu_metrics(database, span_of)?;

        let end = session.elapsed_ns.map(|end| end.clamp(0, MAX_TIME));
        digest.elapsed = end.map(|end| length(&intersection(&(0..end), &covered)));
        let swept = capture
            .sweep(plans, end.filter(|end| *end <= covered.end))
            .map_err(no_space)?;
        (digest.busy, digest.tables) = (swept.busy, swept.tables);
        (digest.workers, digest.auxiliaries) = (swept.workers, swept.auxiliaries);
        for worker in &mut digest.workers {
            worker.mpi_rank = worker
                .pid
                .and_then(|pid| session.mpi_ranks.get(&pid))
                .copied();
            for gpu in &mut worker.gpus {
                let hardware = session.devices.hardware(worker.pid, gpu.device);
                (gpu.model, gpu.bus) = (hardware.model, hardware.bus);
            }
        }
        if digest.has_only_samples() {
            digest.other_events = read::tables_of_other_events(database)?;
        }
        Ok(digest)
    }

    fn has_only_samples(&self) -> bool {
        self.recorded
            .iter()
            .all(|table| *table == Kind::CpuFunctions)
    }
}

impl Extract for Digest {
    const CACHE_TAG: &'static str = "4";

    fn add_caveat(&mut self, caveat: String) {
        self.caveats.push(caveat);
        self.is_provisional = true;
    }

    fn needs_all_tables(&self) -> bool {
        self.has_only_samples() && self.samples <= MAX_START_UP_SAMPLES
    }

    fn lacks_diagnostics(&self) -> bool {
        self.diagnostics.is_none()
    }

    fn set_diagnostics(&mut self, diagnostics: Vec<String>) {
        self.diagnostics = Some(diagnostics);
    }
}
