//! Splits the time of one GPU into parts that add up to its working span.

use super::model::GpuTime;
use super::names::{LabelId, Names};
use super::profile::Times;
use super::record::length;
use super::role::Role;
use super::stacks::{Path, Paths, ROOT};
use std::ops::Range;

/// A range explains a time if it holds at least this share of it.
pub const EXPLAINING_SHARE: f64 = 0.6;

/// The work of one kind that ends last, of all that has started.
#[derive(Clone, Copy)]
pub struct Running {
    pub until: i64,
    pub label: LabelId,
    pub path: Path,
}

impl Running {
    pub const NOTHING: Running = Running {
        until: i64::MIN,
        label: 0,
        path: ROOT,
    };

    pub fn add(&mut self, work: Running) {
        if work.until > self.until {
            *self = work;
        }
    }
}

/// What the host does while its GPU is idle.
#[derive(Clone, Copy)]
pub enum Host {
    InMpi,
    Copying,
    Working(Path),
}

pub struct Gpu {
    span: Range<i64>,
    pub compute: Running,
    pub nccl: Running,
    pub copy: Running,
    time: GpuTime,
    /// The idle time for the host since the last work, which may prove to be time in the queue.
    gap_ns: i64,
    idle_by_path: Times,
}

impl Gpu {
    pub fn new(device: i64, span: Range<i64>) -> Gpu {
        Gpu {
            time: GpuTime {
                device,
                span_ns: length(&span),
                ..GpuTime::default()
            },
            span,
            compute: Running::NOTHING,
            nccl: Running::NOTHING,
            copy: Running::NOTHING,
            gap_ns: 0,
            idle_by_path: Times::default(),
        }
    }

    /// Lists the times at which the GPU's state may change by itself.
    #[inline]
    pub fn edges(&self) -> [i64; 5] {
        [
            self.compute.until,
            self.nccl.until,
            self.copy.until,
            self.span.start,
            self.span.end,
        ]
    }

    /// Starts work. `queued_ns` is how long ago the call that launched it returned.
    pub fn start(&mut self, role: Role, work: Running, queued_ns: i64) {
        let queued_ns = queued_ns.clamp(0, std::mem::take(&mut self.gap_ns));
        self.time.idle_for_host_ns -= queued_ns;
        self.time.idle_in_queue_ns += queued_ns;
        match role {
            Role::Nccl => self.nccl.add(work),
            Role::Copy => self.copy.add(work),
            _ => self.compute.add(work),
        }
    }

    /// Adds time that starts at `now`, and passes no edge.
    #[inline]
    pub fn add(&mut self, now: i64, ns: i64, host: Host) {
        if !self.span.contains(&now) {
            return;
        }
        let time = &mut self.time;
        let (computes, communicates) = (self.compute.until > now, self.nccl.until > now);
        time.compute_ns += if computes { ns } else { 0 };
        time.nccl_ns += if communicates { ns } else { 0 };
        match host {
            _ if computes && communicates => time.overlap_ns += ns,
            _ if computes || communicates => {}
            _ if self.copy.until > now => time.copy_ns += ns,
            Host::InMpi => time.idle_for_mpi_ns += ns,
            Host::Copying => time.idle_for_copy_ns += ns,
            Host::Working(path) => {
                time.idle_for_host_ns += ns;
                self.gap_ns += ns;
                self.idle_by_path.add(path, ns);
            }
        }
    }

    pub fn finish(self, paths: &Paths, names: &Names) -> GpuTime {
        let time = self.time;
        let enough = (time.idle_for_host_ns + time.idle_in_queue_ns) as f64 * EXPLAINING_SHARE;
        let ranges = self
            .idle_by_path
            .by_range(paths)
            .into_iter()
            .filter(|(_, ns)| *ns as f64 >= enough);
        let innermost = ranges.max_by_key(|(range, _)| range.depth);
        GpuTime {
            idle_ns: time.idle_for_host_ns
                + time.idle_for_mpi_ns
                + time.idle_for_copy_ns
                + time.idle_in_queue_ns,
            idle_range: innermost.map(|(range, _)| names.label(range.name).text.clone()),
            ..time
        }
    }
}
