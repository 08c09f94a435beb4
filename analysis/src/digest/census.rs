//! Takes the events of a capture from the reader, and counts what each process did.
//!
//! The counts need no order. They tell which processes are workers, and which range is an
//! iteration, before the events are gone through by time.

use super::names::{Label, LabelId, MAX_KEPT_NUMBER, Name, Names};
use super::record::{MAX_TIME, NONE, Record};
use super::role::Role;
use super::sort::Sorter;
use crate::read::{Communicator, Event, EventKind, EventSink, Location};
use foldhash::HashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;

/// Further processes of a capture count as its last one, and further GPUs of a process likewise.
const MAX_PROCESSES: usize = 16_384;
const MAX_DEVICES: usize = 64;
/// This many pairs of a thread and a label are considered as iterations.
const MAX_SERIES: usize = 100_000;
/// A communicator with fewer calls than this says little about a run.
const MANY_COLLECTIVES: u64 = 8;
const MAX_COMMUNICATORS: usize = 64;

/// The closed ranges or MPI calls that have one label on one thread.
#[derive(Clone, Copy, Default)]
pub struct Series {
    pub count: u64,
    pub total: i64,
    pub first_start: i64,
    pub last_end: i64,
    /// The sums of the durations' binary logarithms, and of their squares.
    log_sums: [u64; 2],
    last_number: Option<u32>,
    /// The numbers in the names do not rise from each range to the next.
    pub repeats_a_number: bool,
    pub highest_number: u32,
}

impl Series {
    fn add(&mut self, record: &Record, number: Option<u32>) {
        if self.count == 0 {
            (self.first_start, self.last_end) = (record.start, record.end);
        }
        self.count += 1;
        self.total = self.total.saturating_add(record.duration());
        self.first_start = self.first_start.min(record.start);
        self.last_end = self.last_end.max(record.end);
        let log = u64::from(record.duration().max(1).ilog2());
        self.log_sums = [self.log_sums[0] + log, self.log_sums[1] + log * log];
        self.repeats_a_number |= number <= self.last_number;
        self.highest_number = self.highest_number.max(number.unwrap_or(0));
        self.last_number = number;
    }

    /// Returns the standard deviation of the durations, in doublings.
    pub fn irregularity(&self) -> f64 {
        let [mean, mean_square] = self.log_sums.map(|sum| sum as f64 / self.count as f64);
        (mean_square - mean * mean).max(0.0).sqrt()
    }
}

/// The collective calls on the communicators that have one list of members.
#[derive(Clone, Copy)]
pub struct Used {
    pub link: u32,
    pub communicator: Communicator,
    pub calls: u64,
    first_start: i64,
}

#[derive(Default)]
pub struct Process {
    pub pid: Option<u32>,
    pub events: u64,
    /// CUDA's numbers for the GPUs that the process used.
    pub devices: Vec<i64>,
    pub kernels: u64,
    pub kernel_ns: i64,
    pub last_kernel_end: i64,
    pub nccl_kernels: u64,
    pub launches: u64,
    pub mpi_calls: u64,
    pub samples: u64,
    /// The time of the main thread in OS calls that wait for a child, and in all others.
    pub child_wait_ns: i64,
    pub other_os_ns: i64,
    pub series: HashMap<(u32, LabelId), Series>,
    /// The communicators of the collective calls, by the `link` of their records.
    communicators: BTreeMap<u32, Used>,
}

#[derive(Default)]
pub struct Census {
    pub names: Names,
    pub processes: Vec<Process>,
    pub sorter: Sorter,
    /// The capture is one of several windows. Its first range may be what has opened and closed it.
    pub is_a_window: bool,
    has_ranges: bool,
    indexes: HashMap<Option<u32>, u16>,
    series: usize,
}

impl Census {
    fn index_of(&mut self, pid: Option<u32>) -> u16 {
        if let Some(index) = self.indexes.get(&pid) {
            return *index;
        }
        if self.processes.len() < MAX_PROCESSES {
            self.indexes.insert(pid, self.processes.len() as u16);
            self.processes.push(Process {
                pid,
                ..Process::default()
            });
        }
        self.processes.len() as u16 - 1
    }

    /// Tells for each label whether the number at its end is a part of the name. It is if it comes
    /// again, as that of a layer does in each iteration, or if it is too rare to count anything.
    pub fn labels_that_keep_numbers(&self) -> Vec<bool> {
        let mut found = vec![(false, 0, 0); self.names.labels.len()];
        for ((_, label), series) in self.processes.iter().flat_map(|process| &process.series) {
            let (repeats, count, highest) = &mut found[*label as usize];
            *repeats |= series.repeats_a_number;
            (*count, *highest) = (
                series.count.max(*count),
                series.highest_number.max(*highest),
            );
        }
        let keeps = |(label, (repeats, count, highest)): (&Label, (bool, u64, u32))| {
            label.before_unsure_number.is_some()
                && (count < 3 || repeats && highest <= MAX_KEPT_NUMBER)
        };
        self.names.labels.iter().zip(found).map(keeps).collect()
    }
}

impl Process {
    /// Returns the widest communicator that is used often, or else the most used. Of equal ones,
    /// all processes pick the one that they use first.
    pub fn main_communicator(&self) -> Option<Used> {
        let order = |used: &Used| {
            (
                used.calls.min(MANY_COLLECTIVES),
                used.communicator.size,
                used.calls,
                Reverse(used.first_start),
            )
        };
        self.communicators.values().copied().max_by_key(order)
    }

    /// Lists the main communicator, and the others that are used often.
    pub fn busy_communicators(&self) -> Vec<Communicator> {
        let least = self
            .main_communicator()
            .map_or(0, |main| main.calls.min(MANY_COLLECTIVES));
        let busy = self
            .communicators
            .values()
            .filter(|used| used.calls >= least);
        busy.map(|used| used.communicator)
            .take(MAX_COMMUNICATORS)
            .collect()
    }
    fn index_of_device(&mut self, device: i64) -> u32 {
        let known = self.devices.iter().position(|known| *known == device);
        if known.is_none() && self.devices.len() < MAX_DEVICES {
            self.devices.push(device);
        }
        known.unwrap_or(self.devices.len() - 1) as u32
    }

    fn count(&mut self, record: &Record, role: Role) {
        self.events += 1;
        let add = |sum: &mut i64| *sum = sum.saturating_add(record.duration());
        let is_on_main_thread = self.pid.is_none_or(|pid| pid == record.place);
        match role {
            Role::Kernel | Role::Graph | Role::Nccl => {
                self.kernels += 1;
                self.last_kernel_end = self.last_kernel_end.max(record.end);
                self.nccl_kernels += u64::from(role == Role::Nccl);
                add(&mut self.kernel_ns);
            }
            Role::Launch => self.launches += 1,
            Role::Mpi | Role::MpiInit => self.mpi_calls += 1,
            Role::Sample | Role::PythonSample => self.samples += 1,
            Role::OsWaitForChild if is_on_main_thread => add(&mut self.child_wait_ns),
            Role::OsCall | Role::OsSleep if is_on_main_thread => add(&mut self.other_os_ns),
            _ => {}
        }
    }
}

impl EventSink for Census {
    type Name = Name;

    fn name(&mut self, kind: EventKind, name: &str) -> Name {
        self.names.add(kind, name)
    }

    #[inline]
    fn add(&mut self, mut event: Event<Name>) -> io::Result<()> {
        // nsys 2022.4 ends such a capture with that range, which then looks open.
        if event.kind == EventKind::NvtxRange && !std::mem::replace(&mut self.has_ranges, true) {
            event.is_open &= !self.is_a_window;
        }
        let index = self.index_of(event.process);
        let (process, name) = (&mut self.processes[usize::from(index)], event.name);
        let members = event
            .communicator
            .map(|communicator| communicator.members.min(NONE - 1));
        let record = Record {
            start: event.start.clamp(-MAX_TIME, MAX_TIME),
            end: event.end.clamp(-MAX_TIME, MAX_TIME),
            bytes: event.bytes,
            raw_name: name.raw,
            label: name.label,
            number: name.number.or(event.stream).unwrap_or(NONE),
            place: match event.location {
                Location::Thread(id) => id,
                Location::Device(device) => process.index_of_device(device),
                Location::Unknown => 0,
            },
            link: event.correlation.or(members).unwrap_or(NONE),
            process: index,
            is_open: event.is_open.into(),
        };
        let role = self.names.label(name.label).role;
        process.count(&record, role);
        if let Some((members, communicator)) = members.zip(event.communicator) {
            let new = Used {
                link: members,
                communicator,
                calls: 0,
                first_start: record.start,
            };
            process.communicators.entry(members).or_insert(new).calls += 1;
        }
        if (role.is_range() || role == Role::Mpi) && !event.is_open {
            let (key, before) = ((record.place, name.label), process.series.len());
            if self.series < MAX_SERIES || process.series.contains_key(&key) {
                process
                    .series
                    .entry(key)
                    .or_default()
                    .add(&record, name.number);
                self.series += process.series.len() - before;
            }
        }
        self.sorter.add(record)
    }
}
