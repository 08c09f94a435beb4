//! Cuts a worker's time into rounds, at the ends of its iterations or of its collectives.

use super::census::Process;
use super::launches::Launches;
use super::marker::Marker;
use super::record::{NONE, Record};
use super::role::Role;

/// The end of one round. The next round starts there.
#[derive(Clone, Copy)]
pub struct Cut {
    pub number: u32,
    pub on_host: i64,
    /// This is later than `on_host` if the GPU lags behind the program.
    pub end: i64,
}

impl Cut {
    pub fn at(number: u32, end: i64) -> Cut {
        Cut {
            number,
            on_host: end,
            end,
        }
    }
}

/// Lists the lengths of the rounds that end at these cuts. The first begins at `start`.
pub fn lengths(start: i64, cuts: &[Cut]) -> impl Iterator<Item = i64> + Clone {
    let starts = [start].into_iter().chain(cuts.iter().map(|cut| cut.end));
    cuts.iter().zip(starts).map(|(cut, start)| cut.end - start)
}

/// Cuts at the collectives of the main communicator, or at NCCL's kernels if there are more of
/// those.
pub struct Collectives {
    members: Option<u32>,
    nccl_device: Option<u32>,
    pub cuts: Vec<Cut>,
}

impl Collectives {
    pub fn new(process: &Process) -> Collectives {
        let mpi = process
            .main_communicator()
            .filter(|used| used.calls > process.nccl_kernels);
        Collectives {
            members: mpi.map(|used| used.link),
            nccl_device: None,
            cuts: Vec::new(),
        }
    }

    pub fn are_of_nccl(&self) -> bool {
        self.nccl_device.is_some()
    }

    #[inline]
    pub fn add(&mut self, record: &Record, role: Role) {
        // A kernel that ends with the capture has usually finished, as nsys records no others.
        let ends_a_round = match self.members {
            Some(members) => role == Role::Mpi && record.link == members && !record.is_open(),
            None => {
                role == Role::Nccl && *self.nccl_device.get_or_insert(record.place) == record.place
            }
        };
        if ends_a_round {
            self.cuts.push(Cut::at(self.cuts.len() as u32, record.end));
        }
    }
}

/// Cuts where the marker, what follows it in its turn, and the kernels that they launch have all
/// ended.
pub struct Iterations<'a> {
    pub marker: &'a Marker,
    pub cuts: Vec<Cut>,
    /// Maps launches to their index in `cuts`.
    launches: Launches<usize>,
    /// An iteration has begun that does not end within the capture. It gets no round.
    has_ended: bool,
}

impl<'a> Iterations<'a> {
    pub fn new(marker: &'a Marker) -> Iterations<'a> {
        Iterations {
            marker,
            cuts: Vec::new(),
            launches: Launches::default(),
            has_ended: false,
        }
    }

    /// Returns true for work on a GPU that belongs to an iteration.
    #[inline]
    pub fn add(&mut self, record: &Record, role: Role) -> bool {
        let is_inside = self
            .cuts
            .last()
            .is_some_and(|cut| record.start < cut.on_host);
        if role.is_on_gpu() {
            let Some(cut) = self
                .launches
                .get(record.link)
                .and_then(|index| self.cuts.get_mut(index))
            else {
                return is_inside;
            };
            cut.end = cut.end.max(record.end);
            return true;
        }
        if role.submits() && is_inside {
            self.launches.insert(record.link, self.cuts.len() - 1);
        } else if record.place == self.marker.thread && !self.has_ended {
            self.add_range(record, is_inside);
        }
        false
    }

    fn add_range(&mut self, record: &Record, is_inside: bool) {
        let is_marker = record.label == self.marker.label;
        if is_inside && (is_marker || record.is_open()) {
            return;
        }
        if is_marker && record.is_open() {
            self.has_ended = true;
        } else if is_marker {
            let has_number = self.marker.is_numbered && record.number != NONE;
            self.cuts.push(Cut::at(
                if has_number {
                    record.number
                } else {
                    self.cuts.len() as u32
                },
                record.end,
            ));
        } else if let Some(cut) = self
            .cuts
            .last_mut()
            .filter(|_| self.marker.followers.contains(&record.label))
        {
            (cut.on_host, cut.end) = (cut.on_host.max(record.end), cut.end.max(record.end));
            if record.is_open() {
                self.cuts.pop();
                self.has_ended = true;
            }
        }
    }
}
