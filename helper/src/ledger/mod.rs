//! The logic of leases: the first holder changes the node, and the last one restores it.
//!
//! An entry is written before its change and removed after its undo, and each undo can be repeated.
//! So wherever a helper is killed, the next one can finish. All of it runs under the lock.

mod settle;
mod take;
#[cfg(test)]
mod tests;

pub use settle::{is_settled, settle};
pub use take::take;

use crate::Result;
use slurm_nsys_protocol::lease::{Entry, Fact, Who};
use slurm_nsys_protocol::sample::ParanoidLevel;

/// What came of a `dcgmi` call.
pub enum Dcgm {
    Done,
    /// No DCGM, no engine, or one that collects no profiling metrics.
    NothingToDo,
    Failed(String),
    /// The engine may still carry it out.
    Unknown(String),
}

pub struct UnitState {
    /// Neither missing nor masked.
    pub can_start: bool,
    pub is_active: bool,
    /// systemd's id of its latest start.
    pub run: String,
}

/// The node, and its entries.
pub trait Node {
    fn entries(&mut self) -> Result<Vec<Entry>>;
    fn add(&mut self, entry: &Entry) -> Result;
    fn remove(&mut self, entry: &Entry) -> Result;
    fn is_live_holder(&mut self, entry: &Entry) -> bool;
    fn log(&mut self, event: &str, who: &Who, resource: &str, detail: &str);

    fn perf_level(&mut self) -> Result<ParanoidLevel>;
    fn set_perf_level(&mut self, level: ParanoidLevel) -> Result;
    fn has_program(&mut self, path: &str) -> bool;
    fn set_dcgm_paused(&mut self, dcgmi: &str, host: &str, paused: bool) -> Dcgm;
    fn unit(&mut self, unit: &str) -> Result<UnitState>;
    fn set_unit_running(&mut self, unit: &str, running: bool) -> Result;
    /// Those of the GPUs whose persistence mode is off.
    fn modes_off(&mut self, nvml: &str, gpus: &[String]) -> Result<Vec<String>>;
    fn set_mode(&mut self, nvml: &str, gpu: &str, on: bool) -> Result;
}

/// The level from before all leases, while there are any.
pub fn earlier_level(entries: &[Entry]) -> Option<ParanoidLevel> {
    entries.iter().find_map(|entry| {
        if let Fact::PerfLowered { earlier, .. } = entry.fact {
            Some(earlier)
        } else {
            None
        }
    })
}

pub fn is_about_persistence(entry: &Entry) -> bool {
    matches!(
        entry.fact,
        Fact::UnitStarted { .. } | Fact::ModeSet { .. } | Fact::PersistencedTried { .. }
    )
}

fn log_entry(node: &mut impl Node, event: &str, entry: &Entry, note: &str) {
    if let Some((resource, what)) = entry.fact.change() {
        node.log(
            event,
            &entry.who,
            resource,
            &if note.is_empty() {
                what
            } else {
                format!("{what}: {note}")
            },
        );
    }
}

fn level_of(entry: &Entry) -> Option<ParanoidLevel> {
    if let Fact::PerfLowered { level, .. } = entry.fact {
        Some(level)
    } else {
        None
    }
}

/// The perf level now, and the entries that account for it. If it is none that we set, then an
/// operator has set it or our write never happened: it stays, and the entries go.
fn own_perf_entries(node: &mut impl Node) -> Result<(ParanoidLevel, Vec<Entry>)> {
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

/// Moves the perf level. `old` are the entries that account for it until then.
fn move_perf_level(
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
