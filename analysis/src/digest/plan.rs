//! Decides a worker's rounds, and the span in which its GPUs worked. This is the first pass over
//! the sorted events.
//!
//! A round is an iteration if the worker has a loop of ranges. Otherwise it lasts from the end of
//! one collective to the end of the next. Either way, the n-th rounds of all workers belong
//! together.

use super::census::Process;
use super::cuts::{Collectives, Cut, Iterations};
use super::marker::Marker;
use super::record::{ALWAYS, Record, intersection};
use super::role::Role;
use super::scope::Scope;
use super::span::{Device, Extent, Steady};
use std::ops::Range;

/// The times of one process that count in the tables.
#[derive(Clone)]
pub struct Windows {
    pub host: Range<i64>,
    pub gpu: Range<i64>,
}

impl Windows {
    #[inline]
    pub fn of(&self, role: Role) -> &Range<i64> {
        if role.is_on_gpu() {
            &self.gpu
        } else {
            &self.host
        }
    }
}

pub struct Plan {
    pub has_iterations: bool,
    /// The first round starts here.
    pub start: i64,
    pub cuts: Vec<Cut>,
    /// The scope has left out the first rounds.
    pub starts_midway: bool,
    /// All of the work, also that before and after the rounds. It is empty if the scope is
    /// narrower.
    pub whole: Range<i64>,
    pub windows: Windows,
    /// The working span of each GPU of the process.
    pub spans: Vec<Range<i64>>,
}

pub struct Planner<'a> {
    process: &'a Process,
    iterations: Option<Iterations<'a>>,
    collectives: Collectives,
    devices: Vec<Device>,
    initialised: Option<i64>,
    activity: Extent,
}

impl<'a> Planner<'a> {
    pub fn new(process: &'a Process, marker: Option<&'a Marker>) -> Planner<'a> {
        Planner {
            process,
            iterations: marker.map(Iterations::new),
            collectives: Collectives::new(process),
            devices: vec![Device::default(); process.devices.len()],
            initialised: None,
            activity: Extent::default(),
        }
    }

    #[inline]
    pub fn add(&mut self, record: &Record, role: Role) {
        self.collectives.add(record, role);
        let is_in_an_iteration = self
            .iterations
            .as_mut()
            .is_some_and(|own| own.add(record, role));
        if role.is_on_gpu() {
            self.devices[record.place as usize].add(record, role, is_in_an_iteration, self.process);
        } else if role == Role::MpiInit {
            self.initialised = Some(record.end);
        }
        if role.is_kernel() || (role.is_range() || role == Role::Mpi) && !record.is_open() {
            self.activity.add(record);
        }
    }

    /// Tells whether most of NCCL's kernels run outside the loop, which then says little about
    /// them.
    fn misses_the_collectives(&self, iterations: &Iterations) -> bool {
        let span =
            iterations.marker.start..=iterations.cuts.iter().map(|cut| cut.end).max().unwrap_or(0);
        let inside = self
            .collectives
            .cuts
            .iter()
            .filter(|cut| span.contains(&cut.end))
            .count();
        self.collectives.are_of_nccl() && 2 * inside < self.collectives.cuts.len()
    }

    pub fn finish(mut self, scope: &Scope) -> Plan {
        let activity = self.activity.0.clone().unwrap_or(0..0);
        let first_kernel = self
            .devices
            .iter()
            .filter_map(|device| Some(device.kernels.0.as_ref()?.start))
            .min();
        let first_work = if self.collectives.are_of_nccl() {
            first_kernel
        } else {
            self.initialised
        };
        let whole = first_work.unwrap_or(activity.start)..activity.end;
        let is_asked_for = scope.iteration.is_some() || scope.iterations.is_some();
        let iterations = self
            .iterations
            .take()
            .filter(|own| is_asked_for || !self.misses_the_collectives(own));
        let has_iterations = iterations.is_some();
        let (start, mut cuts) = match iterations {
            Some(Iterations {
                marker, mut cuts, ..
            }) => {
                if let ([only], Some(window), false) =
                    (&mut cuts[..], scope.window, marker.is_numbered)
                {
                    only.number = window;
                }
                for cut in &mut cuts {
                    cut.number = cut.number.saturating_add(scope.offset);
                }
                (marker.start, cuts)
            }
            None => {
                let mut cuts = self.collectives.cuts;
                cuts.push(Cut::at(cuts.len() as u32, whole.end));
                (whole.start, cuts)
            }
        };
        let mut latest = start;
        for cut in &mut cuts {
            latest = latest.max(cut.end);
            cut.end = latest;
        }
        let steady = Steady::of(start, if has_iterations { &cuts } else { &[] });
        let spans = self
            .devices
            .iter()
            .map(|device| device.span(steady.as_ref()))
            .collect();
        let windows = Windows {
            host: ALWAYS,
            gpu: ALWAYS,
        };
        let plan = Plan {
            has_iterations,
            start,
            cuts,
            starts_midway: false,
            whole,
            windows,
            spans,
        };
        if scope.narrows() {
            plan.narrowed(scope)
        } else {
            plan
        }
    }
}

impl Plan {
    /// Keeps the rounds that lie whole in the scope, and narrows the windows to it.
    fn narrowed(mut self, scope: &Scope) -> Plan {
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
                    .partition_point(|cut| self.has_iterations && cut.number <= *numbers.end())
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
            has_iterations: self.has_iterations,
            starts_midway: first > 0,
            whole: 0..0,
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
