//! The node's leases, as `status` and `doctor` see them.

use slurm_nsys_protocol::lease::{self, Entry, Fact};

pub struct Holder {
    pub entry: Entry,
    pub resources: Vec<String>,
    pub is_live: bool,
    pub seconds_left: Option<u64>,
}

pub struct Change {
    pub entry: Entry,
    pub resource: &'static str,
    pub what: String,
    /// No live holder needs the change any more.
    pub is_undo_due: bool,
}

pub struct Leases {
    pub holders: Vec<Holder>,
    pub changes: Vec<Change>,
    /// The names that this release does not understand.
    pub unknown: Vec<String>,
}

impl Leases {
    /// Only root can read the lease state.
    pub fn read() -> std::io::Result<Leases> {
        let (mut entries, unknown) = lease::read()?;
        entries.sort_by(|a, b| a.who.cmp(&b.who));
        let holder = |entry: &Entry| {
            let Fact::Holder {
                resources, until, ..
            } = &entry.fact
            else {
                return None;
            };
            Some(Holder {
                entry: entry.clone(),
                resources: resources.names(),
                is_live: entry.is_live_holder(),
                seconds_left: until.map(|until| until.saturating_sub(lease::now())),
            })
        };
        let holders: Vec<Holder> = entries.iter().filter_map(holder).collect();
        let change = |entry: Entry| {
            let (resource, what) = entry.fact.change()?;
            let mut held = holders
                .iter()
                .filter(|holder| holder.is_live)
                .flat_map(|holder| &holder.resources);
            Some(Change {
                entry,
                resource,
                what,
                is_undo_due: !held.any(|name| name.starts_with(resource)),
            })
        };
        Ok(Leases {
            changes: entries.into_iter().filter_map(change).collect(),
            holders,
            unknown,
        })
    }

    pub fn is_undo_due(&self) -> bool {
        self.holders.iter().any(|holder| !holder.is_live)
            || self.changes.iter().any(|change| change.is_undo_due)
    }
}
