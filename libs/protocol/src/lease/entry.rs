//! The entries that describe who holds a lease and what has been changed.

use crate::resources::Resources;
use crate::sample::ParanoidLevel;
use std::fmt;

/// The task for which an entry was made.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Who {
    pub job: u32,
    pub step: String,
    /// The task's index among the step's tasks on this node.
    pub task: u32,
    pub uid: u32,
    pub user: String,
}

/// What an entry records: a holder, a change to the node, or the outcome of an attempt.
///
/// The entry for a change is written before the change is made, and removed after it is undone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fact {
    /// A task holds these resources. The entry is valid while its helper keeps the file locked and
    /// its step is alive.
    Holder {
        resources: Resources,
        /// The name of the step's directory.
        record: String,
        /// When `max_lease` runs out, in seconds since boot.
        until: Option<u64>,
    },
    /// `perf_event_paranoid` was lowered from `earlier` to `level`.
    PerfLowered {
        earlier: ParanoidLevel,
        level: ParanoidLevel,
    },
    /// DCGM's profiling was paused. The program and host are kept, so that the undo needs no
    /// policy.
    DcgmPaused { dcgmi: String, host: String },
    /// A systemd unit was stopped.
    UnitStopped { unit: String },
    /// A systemd unit was started. `run` is its invocation id, or empty until that is known.
    UnitStarted { unit: String, run: String },
    /// A GPU's persistence mode was switched on through the NVML library at `nvml`.
    ModeSet { gpu: String, nvml: String },
    /// This user was added to the ACL of the device node that grants the GPUs' counters.
    CountersOpened { uid: u32, device: String },
    /// No holder needs nvidia-persistenced any more, but it is not stopped while other jobs run.
    PersistencedKept,
    /// The first holder has tried to pause DCGM, so later ones report its failure instead of trying
    /// again. `failure` is empty if it succeeded.
    DcgmTried { failure: String },
    /// The first holder has tried to start nvidia-persistenced. `failure` is empty if it succeeded.
    PersistencedTried { failure: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub who: Who,
    pub fact: Fact,
}

impl Entry {
    /// Returns whether this is a holder that relies on what `fact` records.
    pub fn needs(&self, fact: &Fact) -> bool {
        let Fact::Holder { resources, .. } = self.fact else {
            return false;
        };
        match *fact {
            Fact::Holder { .. } => false,
            Fact::PerfLowered { level, .. } => resources.perf.is_some_and(|own| own <= level),
            Fact::CountersOpened { uid, .. } => resources.counters && self.who.uid == uid,
            Fact::DcgmPaused { .. } | Fact::UnitStopped { .. } | Fact::DcgmTried { .. } => {
                resources.dcgm
            }
            Fact::UnitStarted { .. }
            | Fact::ModeSet { .. }
            | Fact::PersistencedTried { .. }
            | Fact::PersistencedKept => resources.persistence,
        }
    }
}

impl Fact {
    /// If this is a change to the node, returns the resource's name and a description of the
    /// change.
    pub fn change(&self) -> Option<(&'static str, String)> {
        Some(match self {
            Fact::PerfLowered { earlier, level } => (
                "perf_node_level",
                format!("perf_event_paranoid {earlier} -> {level}"),
            ),
            Fact::DcgmPaused { host, .. } => ("dcgm", format!("profiling paused at {host}")),
            Fact::UnitStopped { unit } => ("dcgm", format!("{unit} stopped")),
            Fact::UnitStarted { unit, .. } => ("persistenced", format!("{unit} started")),
            Fact::ModeSet { gpu, .. } => ("persistenced", format!("persistence mode on for {gpu}")),
            Fact::CountersOpened { uid, device } => {
                ("gpu_counters", format!("uid {uid} may read {device}"))
            }
            Fact::Holder { .. }
            | Fact::DcgmTried { .. }
            | Fact::PersistencedTried { .. }
            | Fact::PersistencedKept => {
                return None;
            }
        })
    }
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}, step {}.{}, task {}",
            crate::text::clean(&self.user, 64),
            self.job,
            self.step,
            self.task
        )
    }
}
