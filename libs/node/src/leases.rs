//! The node's leases, as `status` and `doctor` see them.

use nix::fcntl::{Flock, FlockArg};
use slurm_nsys_protocol::lease::{self, Entry, Fact};
use std::fs::File;

pub struct Holder {
    pub entry: Entry,
    pub resources: Vec<String>,
    pub is_live: bool,
    /// The lease has ended, and its helper is about to undo its changes.
    pub is_ending: bool,
    pub seconds_left: Option<u64>,
}

pub struct Change {
    pub entry: Entry,
    pub resource: &'static str,
    pub what: String,
    /// No holder needs the change any more, and nothing explains why it is still there.
    pub is_undo_due: bool,
    /// This is nvidia-persistenced, which no holder needs, but which is not stopped under other jobs.
    pub is_kept: bool,
}

pub struct Leases {
    pub holders: Vec<Holder>,
    pub changes: Vec<Change>,
    /// The names that this release does not understand.
    pub unknown: Vec<String>,
    /// A helper is changing or restoring the node right now, so no undo counts as due.
    pub is_busy: bool,
}

impl Leases {
    /// Only root can read the lease state.
    pub fn read() -> std::io::Result<Leases> {
        // While we have this lock, no helper starts to work.
        let lock = File::open(lease::DIRECTORY)
            .map(|directory| Flock::lock(directory, FlockArg::LockExclusiveNonblock));
        let is_busy = matches!(lock, Ok(Err((_, nix::Error::EWOULDBLOCK))));
        let (mut entries, unknown) = lease::read()?;
        entries.sort_by(|a, b| a.who.cmp(&b.who));
        let holder = |entry: &Entry| {
            let Fact::Holder {
                resources, until, ..
            } = &entry.fact
            else {
                return None;
            };
            let is_live = entry.is_live_holder();
            Some(Holder {
                entry: entry.clone(),
                resources: resources.names(),
                is_live,
                is_ending: !is_live && (is_busy || entry.has_helper()),
                seconds_left: until.map(|until| until.saturating_sub(lease::now())),
            })
        };
        let holders: Vec<Holder> = entries.iter().filter_map(holder).collect();
        let has_mark = entries
            .iter()
            .any(|entry| entry.fact == Fact::PersistencedKept);
        let change = |entry: Entry| {
            let (resource, what) = entry.fact.change()?;
            let is_needed = holders.iter().any(|holder| {
                (holder.is_live || holder.is_ending) && holder.entry.needs(&entry.fact)
            });
            let is_kept = !is_needed && has_mark && matches!(entry.fact, Fact::UnitStarted { .. });
            Some(Change {
                entry,
                resource,
                what,
                is_undo_due: !is_needed && !is_kept && !is_busy,
                is_kept,
            })
        };
        Ok(Leases {
            changes: entries.into_iter().filter_map(change).collect(),
            holders,
            unknown,
            is_busy,
        })
    }

    pub fn is_undo_due(&self) -> bool {
        self.holders
            .iter()
            .any(|holder| !holder.is_live && !holder.is_ending)
            || self.changes.iter().any(|change| change.is_undo_due)
    }
}
