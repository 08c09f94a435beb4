//! Notes the times of the collectives from which the clocks of two nodes can be compared.

use super::census::Process;
use super::model::{Meeting, Meetings};
use super::names::Names;
use super::record::Record;
use super::role::Role;
use std::collections::VecDeque;

/// So many of the first are kept, and as many of the last. Drift shows between the two.
const KEPT: usize = 256;
/// The result of each member depends on all others in these. It does not in a broadcast or a send.
const OF_MPI: [&str; 5] = [
    "MPI_Allreduce",
    "MPI_Barrier",
    "MPI_Allgather",
    "MPI_Alltoall",
    "MPI_Reduce_scatter_block",
];
const OF_NCCL: [&str; 3] = ["_AllReduce", "_AllGather", "_ReduceScatter"];

#[derive(Default)]
struct Series {
    count: u32,
    first: Vec<Meeting>,
    last: VecDeque<Meeting>,
}

impl Series {
    fn add(&mut self, record: &Record, operation: Option<usize>) {
        let Some(operation) = operation.filter(|_| !record.is_open()) else {
            return;
        };
        let meeting = Meeting {
            ordinal: self.count,
            operation: operation as u8,
            start: record.start,
            end: record.end,
        };
        self.count = self.count.saturating_add(1);
        if self.first.len() < KEPT {
            return self.first.push(meeting);
        }
        if self.last.len() == KEPT {
            self.last.pop_front();
        }
        self.last.push_back(meeting);
    }
}

pub struct MeetingLog {
    members: Option<u32>,
    has_seen_mpi_start: bool,
    mpi: Series,
    nccl: Series,
}

impl MeetingLog {
    pub fn new(process: &Process) -> MeetingLog {
        MeetingLog {
            members: process.main_communicator().map(|used| used.link),
            has_seen_mpi_start: false,
            mpi: Series::default(),
            nccl: Series::default(),
        }
    }

    #[inline]
    pub fn add(&mut self, record: &Record, role: Role, names: &Names) {
        let name = || &*names.label(record.label).text;
        match role {
            Role::MpiInit => self.has_seen_mpi_start = true,
            Role::Mpi if Some(record.link) == self.members => self
                .mpi
                .add(record, OF_MPI.iter().position(|own| *own == name())),
            // A process's first GPU stands for all of them.
            Role::Nccl if record.place == 0 => self
                .nccl
                .add(record, OF_NCCL.iter().position(|own| name().contains(own))),
            _ => {}
        }
    }

    pub fn finish(self) -> Vec<Meetings> {
        let both = [
            (self.nccl, None, false),
            (self.mpi, self.members, self.has_seen_mpi_start),
        ];
        let used = both.into_iter().filter(|(series, ..)| series.count > 0);
        used.map(|(series, members, is_from_the_start)| Meetings {
            members,
            is_from_the_start,
            kept: series.first.into_iter().chain(series.last).collect(),
        })
        .collect()
    }
}
