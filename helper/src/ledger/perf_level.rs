//! Changes `perf_event_paranoid`. Unlike the other resources it is not just on or off: holders may
//! need different levels, and the lowest one wins.

use super::node::{Node, log_entry};
use crate::error::Result;
use slurm_nsys_protocol::lease::{Entry, Fact, Who};
use slurm_nsys_protocol::sample::ParanoidLevel;

/// Returns the level that the node had before any lease, or `None` if no lease has lowered it.
pub fn earlier_level(entries: &[Entry]) -> Option<ParanoidLevel> {
    entries.iter().find_map(|entry| {
        if let Fact::PerfLowered { earlier, .. } = entry.fact {
            Some(earlier)
        } else {
            None
        }
    })
}

/// Returns the level to which this entry lowered the node, if it is such an entry.
fn level_of(entry: &Entry) -> Option<ParanoidLevel> {
    if let Fact::PerfLowered { level, .. } = entry.fact {
        Some(level)
    } else {
        None
    }
}

/// Returns the current level, and the entries that account for it.
///
/// If no entry names the current level, then an operator has set it or our write never happened.
/// The level is then left alone, and the entries are removed.
pub fn own_perf_entries(node: &mut impl Node) -> Result<(ParanoidLevel, Vec<Entry>)> {
    let (now, mut entries) = (node.perf_level()?, node.entries()?);
    entries.retain(|entry| level_of(entry).is_some());
    if !entries.iter().any(|entry| level_of(entry) == Some(now)) {
        for entry in entries.drain(..) {
            log_entry(
                node,
                "undo",
                &entry,
                &format!("it is now {now}, which stays"),
            );
            node.remove(&entry)?;
        }
    }
    Ok((now, entries))
}

/// Sets the level, and replaces the `old` entries with one for the new level. No entry is needed
/// once the node is back at `earlier`.
pub fn move_perf_level(
    node: &mut impl Node,
    who: &Who,
    earlier: ParanoidLevel,
    level: ParanoidLevel,
    old: &[Entry],
) -> Result {
    let new = Entry {
        who: who.clone(),
        fact: Fact::PerfLowered { earlier, level },
    };
    if level != earlier {
        node.add(&new)?;
    }
    node.set_perf_level(level)?;
    for entry in old.iter().filter(|entry| **entry != new) {
        log_entry(node, "undo", entry, &format!("it is now {level}"));
        node.remove(entry)?;
    }
    if level != earlier {
        log_entry(node, "change", &new, "");
    }
    Ok(())
}
