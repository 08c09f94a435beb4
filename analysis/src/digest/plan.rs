//! Cuts a worker's time into rounds, and finds the span in which its GPUs worked. This is the first
//! pass over the sorted events.
//!
//! A round is an iteration if the worker has a loop of ranges. Otherwise it lasts from the end of
//! one collective to the end of the next. Either way, the n-th rounds of all workers belong together.

use super::census::Process;
use super::launches::Launches;
use super::marker::Marker;
use super::record::{ALWAYS, NONE, Record, intersection};
use super::role::Role;
use super::scope::Scope;
use crate::read::Communicator;
use crate::statistics::median;
use std::cmp::Reverse;
use std::ops::Range;

/// A communicator with fewer calls than this says little about a run.
const MIN_COLLECTIVES: u64 = 8;
/// Kernels that take under a hundredth of all kernel time are start-up if so long a pause follows.
const START_UP_PAUSE_NS: i64 = 1_000_000_000;
/// The first iterations are start-up while they take this many times as long as the median one.
pub const WARM_UP_FACTOR: f64 = 1.5;

/// The end of one round. The next round starts there.
#[derive(Clone, Copy)]
pub struct Cut {
    pub number: u32,
    pub on_host: i64,
    /// This is later than `on_host` if the GPU lags behind the program.
    pub end: i64,
    /// The time of all kernels that had started when the round began on the host.
    kernel_ns_before: i64,
}

/// The times of one process that count in the tables.
#[derive(Clone)]
pub struct Windows {
    pub host: Range<i64>,
    pub gpu: Range<i64>,
}

pub struct Plan {
    /// The first round starts here.
    pub start: i64,
    pub cuts: Vec<Cut>,
    pub windows: Windows,
    /// The working span of each GPU of the process.
    pub spans: Vec<Range<i64>>,
}

/// Returns the communicator whose members this process is compared with. It is the widest that is
/// used often, or else the most used.
pub fn main_communicator(process: &Process) -> Option<(u32, Communicator, u64)> {
    let all = process
        .collectives
        .iter()
        .map(|(members, (communicator, calls))| (*members, *communicator, *calls));
    all.max_by_key(|(members, communicator, calls)| {
        (
            (*calls).min(MIN_COLLECTIVES),
            communicator.size,
            *calls,
            Reverse(*members),
        )
    })
}

/// The extent of one kind of work.
#[derive(Clone, Default)]
struct Extent(Option<Range<i64>>);

impl Extent {
    fn add(&mut self, record: &Record) {
        let extent = self.0.get_or_insert(record.start..record.end);
        extent.end = extent.end.max(record.end);
    }
}

#[derive(Clone, Default)]
struct Device {
    kernels: Extent,
    copies: Extent,
    /// The work that was launched inside iterations.
    in_iterations: Extent,
}

pub struct Planner<'a> {
    process: &'a Process,
    marker: Option<&'a Marker>,
    /// Without a marker, MPI calls with these members end the rounds, or else NCCL kernels do.
    members: Option<u32>,
    nccl_device: Option<u32>,
    cuts: Vec<Cut>,
    /// The last iteration has not ended within the capture.
    is_cut_off: bool,
    is_after_the_loop: bool,
    /// Maps launches to their index in `cuts`.
    launches: Launches<usize>,
    devices: Vec<Device>,
    kernel_ns: i64,
    initialised: Option<i64>,
    activity: Extent,
}

impl<'a> Planner<'a> {
    pub fn new(process: &'a Process, marker: Option<&'a Marker>) -> Planner<'a> {
        let mpi = main_communicator(process).filter(|(.., calls)| *calls > process.nccl_kernels);
        Planner {
            process,
            marker,
            members: mpi.map(|(members, ..)| members),
            nccl_device: None,
            cuts: Vec::new(),
            is_cut_off: false,
            is_after_the_loop: false,
            launches: Launches::default(),
            devices: vec![Device::default(); process.devices.len()],
            kernel_ns: 0,
            initialised: None,
            activity: Extent::default(),
        }
    }

    #[inline]
    pub fn add(&mut self, record: &Record, role: Role) {
        if role.is_on_gpu() {
            self.add_gpu_work(record, role);
        } else if role == Role::MpiInit {
            self.initialised = Some(record.end);
        }
        if role.is_kernel() || role.is_range() || role == Role::Mpi {
            self.activity.add(record);
        }
        match self.marker {
            Some(marker) => self.follow_iterations(marker, record, role),
            None => self.follow_collectives(record, role),
        }
    }

    fn add_gpu_work(&mut self, record: &Record, role: Role) {
        let device = &mut self.devices[record.place as usize];
        if role == Role::Copy {
            return device.copies.add(record);
        }
        let is_after_a_pause = device
            .kernels
            .0
            .as_ref()
            .is_some_and(|so_far| record.start - so_far.end >= START_UP_PAUSE_NS);
        if is_after_a_pause && self.kernel_ns < self.process.kernel_ns / 100 {
            device.kernels = Extent::default();
        }
        device.kernels.add(record);
        self.kernel_ns = self.kernel_ns.saturating_add(record.duration());
    }

    fn cut(&mut self, number: u32, end: i64) {
        self.cuts.push(Cut {
            number,
            on_host: end,
            end,
            kernel_ns_before: self.kernel_ns,
        });
    }

    fn follow_collectives(&mut self, record: &Record, role: Role) {
        let ends_a_round = match self.members {
            Some(members) => role == Role::Mpi && record.link == members,
            None => {
                role == Role::Nccl && *self.nccl_device.get_or_insert(record.place) == record.place
            }
        };
        if ends_a_round {
            self.cut(self.cuts.len() as u32, record.end);
        }
        // A kernel that ends with the capture has usually finished, as nsys records no others.
        if ends_a_round && role == Role::Mpi && record.is_open() {
            self.cuts.pop();
            self.is_cut_off = true;
        }
    }

    fn follow_iterations(&mut self, marker: &Marker, record: &Record, role: Role) {
        let current = self.cuts.len().checked_sub(1);
        let is_inside = self
            .cuts
            .last()
            .is_some_and(|cut| record.start < cut.on_host);
        if role.submits() {
            if let Some(index) = current.filter(|_| is_inside) {
                self.launches.insert(record.link, index);
            }
        } else if role.is_on_gpu() {
            let by_time = current.filter(|_| is_inside && self.process.launches == 0);
            let launched = self.launches.get(record.link);
            if let Some(index) = launched {
                self.cuts[index].end = self.cuts[index].end.max(record.end);
            }
            if launched.or(by_time).is_some() {
                self.devices[record.place as usize]
                    .in_iterations
                    .add(record);
            }
        } else if record.place == marker.thread {
            self.follow_ranges(marker, record, is_inside);
        }
    }

    fn follow_ranges(&mut self, marker: &Marker, record: &Record, is_inside: bool) {
        if record.label == marker.label && !is_inside && !record.is_open() {
            let number = if marker.is_numbered && record.number != NONE {
                record.number
            } else {
                self.cuts.len() as u32
            };
            self.cut(number, record.end);
        } else if let Some(cut) = self
            .cuts
            .last_mut()
            .filter(|_| marker.followers.contains(&record.label))
        {
            match record.is_open() {
                // An open marker starts an iteration of its own, which gets no round.
                true if record.label == marker.label => self.is_after_the_loop = true,
                _ if self.is_after_the_loop => {}
                true => self.is_cut_off = record.start >= cut.on_host,
                false => {
                    (cut.on_host, cut.end) = (cut.on_host.max(record.end), cut.end.max(record.end))
                }
            }
        }
    }

    /// Returns when the first iteration of usual length starts, and that length. If that would leave out much of
    /// the kernels' time, the loop is not the main work, and it returns `None`.
    fn end_of_start_up(&self, start: i64) -> Option<(i64, i64)> {
        let starts = || {
            [start]
                .into_iter()
                .chain(self.cuts.iter().map(|cut| cut.end))
        };
        let lengths = || {
            self.cuts
                .iter()
                .zip(starts())
                .map(|(cut, start)| (cut.end - start) as f64)
        };
        let usual = median(lengths())?;
        let first = lengths().position(|length| length <= usual * WARM_UP_FACTOR)?;
        let is_main_work = self.cuts[first].kernel_ns_before <= self.process.kernel_ns / 2;
        Some((starts().nth(first).filter(|_| is_main_work)?, usual as i64))
    }

    fn spans(&self, loop_start: i64) -> Vec<Range<i64>> {
        let steady = self.marker.and_then(|_| self.end_of_start_up(loop_start));
        let span = |device: &Device| {
            let mut span = device
                .kernels
                .0
                .clone()
                .or(device.copies.0.clone())
                .unwrap_or(0..0);
            if let Some(work) = &device.in_iterations.0 {
                span = span.start.min(work.start)..span.end.max(work.end);
            }
            // Work that comes less than an iteration ahead of the loop is a part of it.
            match steady {
                Some((start, usual)) if span.contains(&start) && start - span.start > usual => {
                    start..span.end
                }
                _ => span,
            }
        };
        self.devices.iter().map(span).collect()
    }

    pub fn finish(mut self, scope: &Scope) -> Plan {
        let activity = self.activity.0.clone().unwrap_or(0..0);
        let first_kernel = self
            .devices
            .iter()
            .filter_map(|device| device.kernels.0.as_ref().map(|kernels| kernels.start))
            .min();
        let start = match self.marker {
            Some(marker) => marker.start,
            None if self.nccl_device.is_some() => first_kernel.unwrap_or(activity.start),
            None => self.initialised.unwrap_or(activity.start),
        };
        match (self.marker, self.is_cut_off) {
            (Some(_), true) => drop(self.cuts.pop()),
            (None, false) => self.cut(self.cuts.len() as u32, activity.end),
            _ => {}
        }
        let mut latest = start;
        for cut in &mut self.cuts {
            latest = latest.max(cut.end);
            cut.end = latest;
        }
        if let ([only], Some(window)) = (&mut self.cuts[..], scope.window)
            && self.marker.is_some_and(|marker| !marker.is_numbered)
        {
            only.number = window;
        }
        let whole = Plan {
            start,
            spans: self.spans(start),
            cuts: self.cuts,
            windows: Windows {
                host: ALWAYS,
                gpu: ALWAYS,
            },
        };
        whole.narrowed(scope, self.marker.is_some())
    }
}

impl Plan {
    /// Keeps the rounds that lie whole in the scope, and narrows the windows to it.
    fn narrowed(mut self, scope: &Scope, has_iterations: bool) -> Plan {
        let times = scope.times();
        let start_of = |index: usize, end: fn(&Cut) -> i64| {
            index
                .checked_sub(1)
                .map_or(self.start, |before| end(&self.cuts[before]))
        };
        let mut chosen = 0..self.cuts.len();
        if let Some(numbers) = &scope.iterations {
            let first = self
                .cuts
                .partition_point(|cut| cut.number < *numbers.start());
            chosen = first
                ..self
                    .cuts
                    .partition_point(|cut| has_iterations && cut.number <= *numbers.end())
                    .max(first);
            let window =
                |end: fn(&Cut) -> i64| start_of(chosen.start, end)..start_of(chosen.end, end);
            self.windows = Windows {
                host: window(|cut| cut.on_host),
                gpu: window(|cut| cut.end),
            };
        }
        let is_inside = |index: &usize| {
            start_of(*index, |cut| cut.end) >= times.start && self.cuts[*index].end <= times.end
        };
        let first = chosen.clone().find(is_inside).unwrap_or(0);
        let count = chosen.filter(is_inside).count();
        let windows = Windows {
            host: intersection(&self.windows.host, &times),
            gpu: intersection(&self.windows.gpu, &times),
        };
        Plan {
            start: start_of(first, |cut| cut.end),
            cuts: self.cuts[first..first + count].to_vec(),
            spans: self
                .spans
                .iter()
                .map(|span| intersection(span, &windows.gpu))
                .collect(),
            windows,
        }
    }
}
