//! The operations that the ledger performs on a node. The tests replace the node with a model.

use crate::error::Result;
use slurm_nsys_protocol::lease::{Entry, Who};
use slurm_nsys_protocol::sample::ParanoidLevel;

/// The outcome of a `dcgmi` call.
pub enum Dcgm {
    Done,
    /// There is no DCGM, its engine is not running, or it collects no profiling metrics.
    NothingToDo,
    Failed(String),
    /// The call did not finish, but the engine may still carry it out.
    Unknown(String),
}

/// The state of a systemd unit.
pub struct UnitState {
    /// Whether the unit is neither missing nor masked.
    pub can_start: bool,
    pub is_active: bool,
    /// systemd's invocation id, which is new each time that the unit starts.
    pub run: String,
}

/// A node on which one lane is locked: its lease entries, and the settings that a lease can change.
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
    /// Returns the GPUs among `gpus` whose persistence mode is off.
    fn modes_off(&mut self, nvml: &str, gpus: &[String]) -> Result<Vec<String>>;
    fn set_mode(&mut self, nvml: &str, gpu: &str, on: bool) -> Result;
    /// Returns the device node that grants the counters, and whether its ACL or mode lets this user in.
    fn counters(&mut self, uid: u32) -> Result<(String, bool)>;
    fn set_counters_open(&mut self, device: &str, uid: u32, open: bool) -> Result;
    /// Returns whether any job but this one runs on the node.
    fn has_other_jobs(&mut self, job: u32) -> bool;
}

/// Logs an event about the change that `entry` records. `note` may be empty.
pub fn log_entry(node: &mut impl Node, event: &str, entry: &Entry, note: &str) {
    if let Some((resource, mut detail)) = entry.fact.change() {
        if !note.is_empty() {
            detail = format!("{detail}: {note}");
        }
        node.log(event, &entry.who, resource, &detail);
    }
}
