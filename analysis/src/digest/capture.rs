//! Runs the two passes over the sorted events of one capture, for all of its processes.

use super::busy::{Busy, Unions};
use super::census::{Census, Process};
use super::ending::End;
use super::marker::{self, Marker};
use super::model::{Rows, Worker};
use super::names::Names;
use super::plan::{Plan, Planner, Windows};
use super::record::NONE;
use super::role::Role;
use super::scope::Scope;
use super::sort::Sorted;
use super::stacks::Paths;
use super::sweep::{Sweep, stat_of};
use super::table::{Kind, Stat};
use super::workers;
use crate::read::{self, Database, Session};
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

/// Explains a failure of a pass, which writes and reads no file but that of the sort.
pub fn no_space(_: io::Error) -> read::Error {
    read::Error::NoSpaceToSort
}

/// The result of the second pass. A digest has the same fields.
#[derive(Default)]
pub struct Swept {
    pub busy: Option<Busy>,
    pub tables: BTreeMap<Kind, Vec<(String, Stat)>>,
    pub workers: Vec<Worker>,
    pub auxiliaries: Rows,
}

/// The sorted events of a capture, with what the census has found.
pub struct Capture {
    pub names: Names,
    pub processes: Vec<Process>,
    pub records: Sorted,
    /// Only workers have a marker.
    markers: Vec<Option<Marker>>,
    is_worker: Vec<bool>,
    keeps_numbers: Vec<bool>,
}

impl Capture {
    /// Takes the census of a capture. Also returns the facts of its session.
    pub fn read(database: &Database, scope: &Scope) -> read::Result<(Capture, Session)> {
        let mut census = Census::default();
        census.is_a_window = scope.window.is_some();
        let session = read::events(database, &mut census).map_err(|error| match error {
            read::Error::Sink(error) => no_space(error),
            other => other,
        })?;
        Ok((Capture::new(census, scope), session))
    }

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
    pub fn plans(&self, scope: &Scope) -> io::Result<(Vec<Plan>, Range<i64>)> {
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

    /// Sums the events within the plans.
    pub fn sweep(&mut self, plans: Vec<Plan>, capture_end: Option<i64>) -> io::Result<Swept> {
        let Capture {
            names, processes, ..
        } = self;
        let started = processes.iter().zip(&self.markers).zip(plans);
        let mut sweeps =
            Vec::from_iter(started.map(|((process, marker), plan)| {
                Sweep::new(process, marker.as_ref(), plan, names)
            }));
        let (mut paths, mut unions) = (Paths::default(), Unions::default());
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
        let mut swept = Swept {
            busy: unions.busy(),
            ..Swept::default()
        };
        for ((table, name), stat) in names.raw.iter().zip(raw_rows) {
            if let Some(table) = table.filter(|_| stat.count > 0) {
                swept
                    .tables
                    .entry(table)
                    .or_default()
                    .push((name.to_string(), stat));
            }
        }
        let end = capture_end.map(|of_capture| End {
            of_capture,
            of_events: last_end.min(of_capture),
        });
        for (sweep, is_worker) in sweeps.into_iter().zip(&self.is_worker) {
            let process = sweep.finish(end, &paths, names);
            match is_worker {
                true => swept.workers.push(process),
                false => swept.auxiliaries.extend(
                    process
                        .rows
                        .into_iter()
                        .filter(|(table, ..)| *table != Kind::OsCalls),
                ),
            }
        }
        Ok(swept)
    }
}
