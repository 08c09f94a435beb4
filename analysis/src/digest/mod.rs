//! Reduces the events of one capture to a [`Digest`], whose size does not grow with their number.
//!
//! 1. `census` takes the events from the reader, folds their names, and sorts them by time. From its
//!    counts, `marker` finds each process's loop and `workers` tells workers from auxiliaries.
//! 2. `plan` goes through the sorted events, and cuts each worker's time into rounds.
//! 3. `sweep` goes through them again. It sums them by name, splits each GPU's time, and notes how
//!    long the worker waited in each round and where the rest of the round went.
//!
//! Nothing here compares the times of two captures, so no result depends on the nodes' clocks.

mod busy;
mod census;
mod cuts;
mod ending;
mod fold;
mod gpu;
mod launches;
mod marker;
pub mod model;
mod names;
mod plan;
mod profile;
mod record;
mod role;
mod scope;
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
pub use scope::Scope;
pub(crate) use span::WARM_UP_FACTOR;
pub use table::{Kind, OTHERS, Stat, Unit};
pub(crate) use workers::MAX_START_UP_SAMPLES;

use crate::export::Extract;
use crate::read::{self, Database, Metric, Session};
use census::Census;
use marker::Marker;
use model::{Rows, Worker};
use names::{MAX_BYTES_OF_ALL_NAMES, MAX_NAMES, Names};
use plan::{Plan, Planner, Windows};
use record::{MAX_TIME, NONE, intersection, length};
use role::Role;
use serde::{Deserialize, Serialize};
use sort::Sorted;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use sweep::{Sweep, stat_of};

const GRAPHS_CAVEAT: &str = "each CUDA graph counts as one kernel, and NCCL inside it as compute. Pass --nsys-args=--cuda-graph-trace=node to see the kernels in graphs.";
const PYTHON_CAVEAT: &str = "the export lacks the stacks of the Python samples. Give the .nsys-rep alone, with nsys 2025.1 or later as --nsys-use, or open it in Nsight Systems.";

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
}

/// The sorted events of a capture, with what the census has found.
struct Capture {
    names: Names,
    processes: Vec<census::Process>,
    records: Sorted,
    /// Only workers have a marker.
    markers: Vec<Option<Marker>>,
    is_worker: Vec<bool>,
    keeps_numbers: Vec<bool>,
}

impl Capture {
    fn new(census: Census, scope: &Scope) -> Capture {
        let keeps_numbers = census.labels_that_keep_numbers();
        let (names, processes) = (census.names, census.processes);
        let find = |process| marker::find(process, &names, &keeps_numbers, scope);
        let markers = Vec::from_iter(processes.iter().map(find));
        let is_worker = workers::find(&processes, &markers, &names);
        let markers = markers
            .into_iter()
            .zip(&is_worker)
            .map(|(marker, is_worker)| marker.filter(|_| *is_worker));
        Capture {
            markers: markers.collect(),
            names,
            processes,
            records: census.sorter.finish(),
            is_worker,
            keeps_numbers,
        }
    }

    /// Returns a plan for each process, and the span of the capture that the scope covers.
    fn plans(&self, scope: &Scope) -> io::Result<(Vec<Plan>, Range<i64>)> {
        let mut planners = Vec::from_iter(
            self.processes
                .iter()
                .zip(&self.markers)
                .map(|(process, marker)| Planner::new(process, marker.as_ref())),
        );
        self.records.for_each(|record| {
            planners[usize::from(record.process)].add(record, self.names.label(record.label).role);
        })?;
        let mut plans = Vec::from_iter(planners.into_iter().map(|planner| planner.finish(scope)));
        let of_workers = plans
            .iter()
            .zip(&self.is_worker)
            .filter(|(plan, is_worker)| **is_worker && !plan.windows.host.is_empty());
        let spans = of_workers.map(|(plan, _)| {
            plan.windows.host.start..plan.windows.gpu.end.max(plan.windows.host.end)
        });
        let nothing = if scope.iterations.is_some() {
            0..0
        } else {
            scope.times()
        };
        let covered = spans
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
            .unwrap_or(nothing);
        // An auxiliary process has no iterations, so it counts for as long as any worker's do.
        for (plan, _) in plans
            .iter_mut()
            .zip(&self.is_worker)
            .filter(|(_, is_worker)| !**is_worker)
        {
            plan.windows = Windows {
                host: covered.clone(),
                gpu: covered.clone(),
            };
        }
        Ok((plans, covered))
    }

    /// Fills in the digest's tables, workers and auxiliaries.
    fn sweep(
        &mut self,
        plans: Vec<Plan>,
        capture_end: Option<i64>,
        digest: &mut Digest,
    ) -> io::Result<()> {
        let Capture {
            names, processes, ..
        } = self;
        let started = processes.iter().zip(&self.markers).zip(plans);
        let mut sweeps =
            Vec::from_iter(started.map(|((process, marker), plan)| {
                Sweep::new(process, marker.as_ref(), plan, names)
            }));
        let (mut paths, mut unions) = (stacks::Paths::default(), busy::Unions::default());
        let mut last_end = 0;
        let mut raw_rows = vec![Stat::default(); names.raw.len()];
        self.records.for_each(|record| {
            let (mut record, index) = (*record, usize::from(record.process));
            if record.number != NONE && self.keeps_numbers[record.label as usize] {
                record.label = names.with_number(record.label, record.number);
            }
            last_end = last_end.max(record.end);
            let role = names.label(record.label).role;
            let Some(part) = sweeps[index].add(&record, role, &mut paths, names) else {
                return;
            };
            raw_rows[part.raw_name as usize].add(stat_of(&part, role));
            if role.is_on_gpu() {
                unions.add(
                    processes[index].devices[part.place as usize],
                    part.start,
                    part.end,
                    role == Role::Nccl,
                );
            }
        })?;
        digest.busy = unions.busy();
        for ((table, name), stat) in names.raw.iter().zip(raw_rows) {
            if let Some(table) = table.filter(|_| stat.count > 0) {
                digest
                    .tables
                    .entry(table)
                    .or_default()
                    .push((name.to_string(), stat));
            }
        }
        let end = capture_end.map(|of_capture| ending::End {
            of_capture,
            of_events: last_end.min(of_capture),
        });
        for (sweep, is_worker) in sweeps.into_iter().zip(&self.is_worker) {
            let process = sweep.finish(end, &paths, names);
            match is_worker {
                true => digest.workers.push(process),
                false => digest.auxiliaries.extend(
                    process
                        .rows
                        .into_iter()
                        .filter(|(table, ..)| *table != Kind::OsCalls),
                ),
            }
        }
        Ok(())
    }

    /// Starts a digest with the facts that do not depend on the scope.
    fn facts(&self, session: &Session) -> Digest {
        let too_many = |table: &Kind| {
            format!(
                "{}: there are more than {MAX_NAMES} names, or {} MiB of them. The later ones are summed as {OTHERS}.",
                table.title(),
                MAX_BYTES_OF_ALL_NAMES >> 20
            )
        };
        let has_graphs = self
            .names
            .labels
            .iter()
            .any(|label| label.role == Role::Graph);
        let mut caveats = Vec::from_iter(self.names.label_overflows.iter().map(too_many));
        caveats.extend(has_graphs.then(|| GRAPHS_CAVEAT.into()));
        caveats.extend(session.lacks_python_stacks.then(|| PYTHON_CAVEAT.into()));
        let processes = || self.processes.iter();
        Digest {
            node: session.node.clone(),
            start_utc_ns: session.start_utc_ns,
            has_gpu_metrics: session.has_gpu_metrics,
            recorded: self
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
            raw_caveats: self.names.raw_overflows.iter().map(too_many).collect(),
            ..Digest::default()
        }
    }
}

impl Digest {
    pub fn read(database: &Database, scope: &Scope) -> read::Result<Digest> {
        // Nothing here writes or reads any file but that of the sort.
        let no_space = |_: io::Error| read::Error::NoSpaceToSort;
        let mut census = Census::default();
        let session = read::events(database, &mut census).map_err(|error| match error {
            read::Error::Sink(error) => no_space(error),
            other => other,
        })?;
        let mut capture = Capture::new(census, scope);
        let mut digest = capture.facts(&session);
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
        capture
            .sweep(plans, end.filter(|end| *end <= covered.end), &mut digest)
            .map_err(no_space)?;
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
    const CACHE_TAG: &'static str = "3";

    fn add_caveat(&mut self, caveat: String) {
        self.caveats.push(caveat);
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
