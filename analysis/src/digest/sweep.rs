//! Goes through the events of one process in the order of time. This is the second pass.
//!
//! Between two starts of events, things only end. So the state of the process at any moment follows
//! from the latest end of each kind of event, and from its open ranges.

use super::census::Process;
use super::ending::{End, Watch};
use super::gpu::{Gpu, Host, Running};
use super::launches::Launches;
use super::marker::Marker;
use super::meetings::MeetingLog;
use super::model::{Rows, Sums, Timeline, Worker};
use super::names::{LabelId, Names};
use super::pace::PaceMeter;
use super::plan::{Plan, Windows};
use super::profile::{Activity, Rounds, Times};
use super::record::{ALWAYS, Record};
use super::role::Role;
use super::stacks::{Path, Paths, ROOT, Stack};
use super::table::Stat;
use super::top_kernel::Kernels;
use foldhash::HashMap;

#[derive(Clone, Copy)]
struct Launch {
    path: Path,
    end: i64,
}

pub struct Sweep<'a> {
    process: &'a Process,
    marker: Option<&'a Marker>,
    windows: Windows,
    starts_midway: bool,
    now: i64,
    main_thread: u32,
    /// If the main thread calls MPI, the calls of other threads are not waiting.
    main_thread_calls_mpi: bool,
    main_stack: Stack,
    other_stacks: HashMap<u32, Stack>,
    mpi: Running,
    copy_call_until: i64,
    gpus: Vec<Gpu>,
    launches: Launches<Launch>,
    rounds: Rounds,
    sums: HashMap<LabelId, Sums>,
    gpu_ns_by_path: Times,
    kernels: Kernels,
    watch: Watch,
    meetings: MeetingLog,
}

/// Returns the thread that runs the loop, or else has the most time in ranges and MPI calls.
fn main_thread(process: &Process, marker: Option<&Marker>) -> u32 {
    let has_events = |thread: &u32| {
        process.series.is_empty() || process.series.keys().any(|(own, _)| own == thread)
    };
    let busiest = process
        .series
        .iter()
        .max_by_key(|(key, series)| (series.total, **key))
        .map(|((thread, _), _)| *thread);
    marker
        .map(|marker| marker.thread)
        .or(process.pid.filter(has_events))
        .or(busiest)
        .unwrap_or(0)
}

fn add_own_time(sums: &mut HashMap<LabelId, Sums>) -> impl FnMut(LabelId, i64) {
    |label, ns| {
        if let Some(sums) = sums.get_mut(&label) {
            sums.own_ns = sums.own_ns.saturating_add(ns);
        }
    }
}

impl<'a> Sweep<'a> {
    pub fn new(
        process: &'a Process,
        marker: Option<&'a Marker>,
        plan: Plan,
        names: &Names,
    ) -> Sweep<'a> {
        let main_thread = main_thread(process, marker);
        let is_main_call = |(thread, label): &(u32, LabelId)| {
            *thread == main_thread && names.label(*label).role == Role::Mpi
        };
        let pace = plan
            .has_iterations
            .then(|| PaceMeter::new(plan.start, &plan.cuts, plan.starts_midway));
        Sweep {
            process,
            marker: marker.filter(|_| plan.has_iterations),
            windows: plan.windows,
            starts_midway: plan.starts_midway,
            now: ALWAYS.start,
            main_thread,
            main_thread_calls_mpi: process.series.keys().any(is_main_call),
            main_stack: Stack::default(),
            other_stacks: HashMap::default(),
            mpi: Running::NOTHING,
            copy_call_until: i64::MIN,
            gpus: process
                .devices
                .iter()
                .zip(plan.spans)
                .map(|(device, span)| Gpu::new(*device, span))
                .collect(),
            launches: Launches::default(),
            rounds: Rounds::new(plan.start, plan.cuts, plan.whole, pace),
            sums: HashMap::default(),
            gpu_ns_by_path: Times::default(),
            kernels: Kernels::default(),
            watch: Watch::default(),
            meetings: MeetingLog::new(process),
        }
    }

    /// Takes the next event, and returns the part of it that lies in the scope.
    #[inline]
    pub fn add(
        &mut self,
        record: &Record,
        role: Role,
        paths: &mut Paths,
        names: &Names,
    ) -> Option<Record> {
        let is_main = record.place == self.main_thread;
        let counted = record.within(self.windows.of(role));
        // Libraries keep threads that sleep for the whole run, which would lead the OS calls.
        let is_idle = matches!(role, Role::OsSleep | Role::OsWaitForChild) && !is_main;
        if let Some(part) = counted.filter(|_| !is_idle) {
            self.sums
                .entry(record.label)
                .or_default()
                .stat
                .add(stat_of(&part, role));
        }
        self.watch.add(record, role, is_main);
        self.meetings.add(record, role, names);
        let is_waiting = role == Role::Mpi && (is_main || !self.main_thread_calls_mpi);
        if !(is_waiting || role.is_on_gpu() || role.is_range() || role.submits()) {
            return counted;
        }
        self.advance(record.start, paths, names);
        if is_waiting {
            self.mpi.add(Running {
                until: record.end,
                label: record.label,
                path: ROOT,
            });
        } else if role.is_on_gpu() {
            self.start_gpu_work(record, role, counted.map(|part| part.duration()), names);
        } else if role.is_range() {
            self.stack_of(record)
                .push(paths, record.label, record.end, role == Role::NcclRange);
        } else {
            self.submit(record, role, paths);
        }
        counted
    }

    /// Returns the ranges that are open on the record's thread at its start.
    fn stack_of(&mut self, record: &Record) -> &mut Stack {
        if record.place == self.main_thread {
            return &mut self.main_stack;
        }
        let stack = self.other_stacks.entry(record.place).or_default();
        stack.advance(
            record.start,
            &self.windows.host,
            add_own_time(&mut self.sums),
        );
        stack
    }

    fn submit(&mut self, record: &Record, role: Role, paths: &Paths) {
        let stack = self.stack_of(record);
        let (own_path, is_in_nccl) = (stack.path(), stack.is_in_nccl());
        if let Some(range) = paths
            .outwards(own_path)
            .next()
            .filter(|_| is_in_nccl && role == Role::Launch)
        {
            self.watch.add_nccl_launch(record, range.label);
        }
        // PyTorch launches the backward pass from a thread that has no ranges of its own.
        let path = if own_path == ROOT {
            self.main_stack.path()
        } else {
            own_path
        };
        self.launches.insert(
            record.link,
            Launch {
                path,
                end: record.end,
            },
        );
        if role == Role::CopyCall && record.place == self.main_thread {
            self.copy_call_until = self.copy_call_until.max(record.end);
        }
    }

    fn start_gpu_work(
        &mut self,
        record: &Record,
        role: Role,
        counted_ns: Option<i64>,
        names: &Names,
    ) {
        // If no CUDA calls were traced, the range that is open now is the best guess.
        let path = if self.process.launches == 0 {
            self.main_stack.path()
        } else {
            ROOT
        };
        let launch = self.launches.get(record.link).unwrap_or(Launch {
            path,
            end: record.start,
        });
        let work = Running {
            until: record.end,
            label: record.label,
            path: launch.path,
        };
        self.gpus[record.place as usize].start(role, work, record.start - launch.end);
        if let Some(ns) = counted_ns.filter(|_| launch.path != ROOT) {
            self.gpu_ns_by_path.add(launch.path, ns);
        }
        if role == Role::Kernel {
            self.kernels.add(record.label, counted_ns, names);
        }
    }

    #[inline]
    fn activity(&self) -> Activity {
        let running = |pick: fn(&Gpu) -> Running| {
            self.gpus
                .iter()
                .map(pick)
                .find(|work| work.until > self.now)
        };
        if let Some(kernel) = running(|gpu| gpu.compute) {
            Activity::Gpu(kernel.label, kernel.path)
        } else if let Some(call) =
            running(|gpu| gpu.nccl).or(Some(self.mpi).filter(|call| call.until > self.now))
        {
            Activity::Waiting(call.label)
        } else if let Some(copy) = running(|gpu| gpu.copy) {
            Activity::Gpu(copy.label, copy.path)
        } else {
            Activity::Host(self.main_stack.path())
        }
    }

    /// Moves on to the time `to`, in pieces during which nothing changes.
    #[inline]
    fn advance(&mut self, to: i64, paths: &Paths, names: &Names) {
        while self.now < to {
            self.main_stack
                .advance(self.now, &self.windows.host, add_own_time(&mut self.sums));
            self.rounds.advance(self.now, paths, names);
            let (now, mut until) = (self.now, to);
            let mut stop_at = |edge: i64| until = if edge > now { until.min(edge) } else { until };
            stop_at(self.mpi.until);
            stop_at(self.copy_call_until);
            stop_at(self.main_stack.next_end().unwrap_or(to));
            self.rounds.edges().into_iter().for_each(&mut stop_at);
            self.gpus.iter().flat_map(Gpu::edges).for_each(&mut stop_at);
            let host = match () {
                () if self.mpi.until > now => Host::InMpi,
                () if self.copy_call_until > now => Host::Copying,
                () => Host::Working(self.main_stack.path()),
            };
            for gpu in &mut self.gpus {
                gpu.add(now, until - now, host);
            }
            self.rounds.add(now, until - now, self.activity());
            self.now = until;
        }
        self.main_stack
            .advance(to, &self.windows.host, add_own_time(&mut self.sums));
    }

    fn rows(&mut self, paths: &Paths, names: &Names) -> Rows {
        for stack in self.other_stacks.values_mut() {
            stack.advance(ALWAYS.end, &self.windows.host, add_own_time(&mut self.sums));
        }
        for (range, ns) in self.gpu_ns_by_path.by_range(paths) {
            self.sums
                .entry(range.name)
                .and_modify(|sums| sums.gpu_ns = ns);
        }
        let row = |(id, sums): (&LabelId, &Sums)| {
            (
                names.label(*id).role.table(),
                names.label(*id).text.clone(),
                *sums,
            )
        };
        self.sums.iter().map(row).collect()
    }

    /// `capture_end` is `None` if the end of the capture lies outside the scope.
    pub fn finish(mut self, capture_end: Option<End>, paths: &Paths, names: &Names) -> Worker {
        self.advance(ALWAYS.end, paths, names);
        let rows = self.rows(paths, names);
        let gpus = self.gpus.into_iter().map(|gpu| gpu.finish(paths, names));
        Worker {
            pid: self.process.pid,
            mpi_rank: None,
            rows,
            gpus: gpus.filter(|gpu| gpu.span_ns > 0).collect(),
            timeline: Timeline {
                iteration: self
                    .marker
                    .map(|marker| names.label(marker.label).text.clone()),
                is_numbered: self.marker.is_some_and(|marker| marker.is_numbered),
                communicators: self.process.busy_communicators(),
                has_mpi: self.process.mpi_calls > 0,
                has_nccl: self.process.nccl_kernels > 0,
                starts_midway: self.starts_midway,
                ..self.rounds.finish(paths, names)
            },
            ending: capture_end
                .map(|end| self.watch.finish(end, names))
                .unwrap_or_default(),
            top_kernel: self.kernels.top(names),
            meetings: self.meetings.finish(),
        }
    }
}

/// Returns what an event adds to its row. A sample counts as an event of length 1.
#[inline]
pub fn stat_of(record: &Record, role: Role) -> Stat {
    let is_sample = matches!(role, Role::Sample | Role::PythonSample);
    Stat::one(if is_sample { 1 } else { record.duration() }, record.bytes)
}
