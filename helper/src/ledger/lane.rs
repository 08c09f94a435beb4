//! The kinds of change to a node. Each has a lock of its own, so that a slow command for one does
//! not hold up the others.

use slurm_nsys_protocol::lease::Fact;
use slurm_nsys_protocol::resources::Resources;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Persistence,
    Dcgm,
    Counters,
    Perf,
}

impl Lane {
    /// The order in which changes are made, and the reverse of that in which they are undone. Those
    /// that give access come last, so that they never last while a slow command outlasts the job.
    pub const ALL: [Lane; 4] = [Lane::Persistence, Lane::Dcgm, Lane::Counters, Lane::Perf];

    /// Returns the lane that an entry belongs to. A holder's entry belongs to none.
    pub fn of(fact: &Fact) -> Option<Lane> {
        Some(match fact {
            Fact::Holder { .. } => return None,
            Fact::PerfLowered { .. } => Lane::Perf,
            Fact::CountersOpened { .. } => Lane::Counters,
            Fact::DcgmPaused { .. } | Fact::UnitStopped { .. } | Fact::DcgmTried { .. } => {
                Lane::Dcgm
            }
            Fact::UnitStarted { .. }
            | Fact::ModeSet { .. }
            | Fact::PersistencedTried { .. }
            | Fact::PersistencedKept => Lane::Persistence,
        })
    }

    /// Lists the lanes that these resources need, in the order of [`Lane::ALL`].
    pub fn all_for(resources: Resources) -> impl DoubleEndedIterator<Item = Lane> {
        Lane::ALL.into_iter().filter(move |lane| match lane {
            Lane::Persistence => resources.persistence,
            Lane::Dcgm => resources.dcgm,
            Lane::Counters => resources.counters,
            Lane::Perf => resources.perf.is_some(),
        })
    }

    /// Returns whether its changes take outside programs or libraries, which can hang.
    pub fn can_hang(self) -> bool {
        matches!(self, Lane::Persistence | Lane::Dcgm)
    }

    /// Returns the name of the resource in the audit log.
    pub fn name(self) -> &'static str {
        match self {
            Lane::Persistence => "persistenced",
            Lane::Dcgm => "dcgm",
            Lane::Counters => "gpu_counters",
            Lane::Perf => "perf_node_level",
        }
    }
}
