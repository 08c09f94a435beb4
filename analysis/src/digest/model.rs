//! What a digest holds about each process of its capture. The cache stores it as JSON.

use super::table::{Kind, Stat};
use crate::read::Communicator;
use crate::statistics::Figure;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A name is shared by all that use it, since kernels have long ones.
pub type Text = Arc<str>;

/// The sums of the events of one process that share a label.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sums {
    pub stat: Stat,
    /// A range's time without that of the ranges inside it.
    pub own_ns: i64,
    /// The time of the kernels and copies that were launched inside a range.
    pub gpu_ns: i64,
}

impl Sums {
    pub fn add(&mut self, other: Sums) {
        self.stat.add(other.stat);
        self.own_ns = self.own_ns.saturating_add(other.own_ns);
        self.gpu_ns = self.gpu_ns.saturating_add(other.gpu_ns);
    }
}

pub type Rows = Vec<(Kind, Text, Sums)>;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Worker {
    pub pid: Option<u32>,
    pub mpi_rank: Option<u32>,
    pub rows: Rows,
    pub gpus: Vec<GpuTime>,
    pub timeline: Timeline,
    pub ending: Ending,
    pub top_kernel: Option<TopKernel>,
    /// There is one list for NCCL and one for MPI, if the worker has such collectives.
    pub meetings: Vec<Meetings>,
}

/// The collectives that no member can leave before all have entered. They ignore the scope.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Meetings {
    /// The members of the MPI communicator, or `None` for NCCL.
    pub members: Option<u32>,
    /// The capture has seen the program start MPI, so it has missed no collective before these.
    pub is_from_the_start: bool,
    /// The first ones and the last ones, in order.
    pub kept: Vec<Meeting>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Meeting {
    /// So many come before this one.
    pub ordinal: u32,
    /// Tells an all-reduce from a barrier, and so on.
    pub operation: u8,
    pub start: i64,
    pub end: i64,
}

/// What a part of an iteration's time went to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PartKind {
    /// The time that is not waiting, of the innermost range that ran or had launched what ran.
    Range,
    Kernel,
    Copy,
    /// See [`Round::wait`].
    Waiting,
    /// The worker has GPU work, but none ran and it was not waiting.
    Idle,
}

/// The time of one iteration after the warm-up, and its largest parts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pace {
    pub iterations: u32,
    pub time: Figure,
    /// Waiting and idle time have an empty name.
    pub parts: Vec<(PartKind, Text, Figure)>,
}

/// The kernel of a worker that computes for longest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopKernel {
    pub name: Text,
    pub total_ns: i64,
    /// So many launches of functions of the same name come before one of this kernel's later ones.
    pub launches_before: u64,
}

/// The time of one GPU for one process. `compute + nccl - overlap + copy + idle` is the span.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuTime {
    pub device: i64,
    pub model: Option<String>,
    pub bus: Option<String>,
    pub span_ns: i64,
    pub compute_ns: i64,
    pub nccl_ns: i64,
    pub overlap_ns: i64,
    /// Copies ran, and no kernel did.
    pub copy_ns: i64,
    /// This is the sum of the next four.
    pub idle_ns: i64,
    /// The host had not launched the next work yet.
    pub idle_for_host_ns: i64,
    /// The host was in an MPI call.
    pub idle_for_mpi_ns: i64,
    /// The host was in a call that copies memory.
    pub idle_for_copy_ns: i64,
    /// The next work was launched, and had not started.
    pub idle_in_queue_ns: i64,
    /// The innermost range in which the host spent most of `idle_for_host_ns`.
    pub idle_range: Option<Text>,
}

/// The rounds of a worker.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    /// The name of the range that marks iterations. Without it, collectives end the rounds.
    pub iteration: Option<Text>,
    /// The numbers of the rounds come from the ranges' names.
    pub is_numbered: bool,
    /// The MPI communicators that the worker uses most.
    pub communicators: Vec<Communicator>,
    pub has_mpi: bool,
    pub has_nccl: bool,
    /// The first round starts at this time.
    pub start: i64,
    /// The scope has left out the first rounds.
    pub starts_midway: bool,
    /// Each round stands for this many iterations or collectives, which bounds their number.
    pub stride: u32,
    pub rounds: Vec<Round>,
    /// The work before the first round and after the last, as one. It is `None` in a narrowed
    /// scope, and for a series of windows.
    pub outside: Option<Round>,
    /// The time of all rounds that follow the start-up.
    pub steady: Profile,
    /// There is one for each window in which the rounds are iterations.
    pub paces: Vec<Pace>,
    /// Profiles name things by their index in this list.
    pub names: Vec<Text>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Round {
    pub number: u32,
    /// The number and the length of the longest iteration in the round.
    pub longest: (u32, i64),
    pub length: i64,
    /// The worker was in an MPI call or an NCCL kernel, and no GPU of it computed.
    pub wait: i64,
    pub profile: Profile,
}

impl Round {
    /// Makes one round of this and another of the same worker.
    pub fn add(&mut self, other: &Round) {
        self.length = self.length.saturating_add(other.length);
        self.wait = self.wait.saturating_add(other.wait);
        self.longest = std::cmp::max_by_key(self.longest, other.longest, |(_, length)| *length);
        self.profile.add(&other.profile, |name| name);
    }
}

/// Says where the time of one or more rounds went. It lists only the largest parts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Profile {
    /// The number of iterations or collectives.
    pub count: u32,
    pub compute_ns: f32,
    /// The time that is not waiting, by the range that ran or that had launched the running
    /// kernel.
    pub ranges: Vec<RangeTime>,
    /// The time of kernels and copies, by name.
    pub operations: Vec<(u32, f32)>,
    /// The time of waiting, by the name of the MPI call or the NCCL kernel.
    pub waits: Vec<(u32, f32)>,
}

impl Profile {
    /// Adds the time of another profile, whose names `rename` translates. A name may then be listed
    /// more than once.
    pub fn add(&mut self, other: &Profile, rename: impl Fn(u32) -> u32) {
        let renamed = |(name, ns): &(u32, f32)| (rename(*name), *ns);
        self.count = self.count.saturating_add(other.count);
        self.compute_ns += other.compute_ns;
        self.ranges
            .extend(other.ranges.iter().map(|range| RangeTime {
                name: rename(range.name),
                ..*range
            }));
        self.operations.extend(other.operations.iter().map(renamed));
        self.waits.extend(other.waits.iter().map(renamed));
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RangeTime {
    pub name: u32,
    pub depth: u16,
    /// Ranges are numbered in the order in which they first had time of their own.
    pub order: u16,
    pub own_ns: f32,
    pub total_ns: f32,
}

/// Says where a worker was when its capture ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ending {
    /// The communication that had not finished.
    pub call: Option<Unfinished>,
    /// The innermost range that was open on the main thread.
    pub range: Option<Unfinished>,
    /// How long ago the worker had last finished a communication.
    pub silent_ns: Option<i64>,
    /// The longest communication that has finished.
    pub longest_call_ns: Option<i64>,
    pub capture_ns: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unfinished {
    pub name: Text,
    pub for_ns: i64,
}
