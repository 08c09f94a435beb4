//! Answers the state machine's questions about nsys's files and the job's memory.

use super::machine::Observer;
use crate::nsys::session::Session;
use crate::nsys::{conversion, results};
use crate::watchdog::Activity;
use slurm_nsys_node::files::free_bytes;
use slurm_nsys_node::memory;
use std::path::PathBuf;

impl Observer for Session {
    fn has_raw_capture(&self) -> bool {
        self.scratch.has_raw_capture()
    }

    fn result_files(&self) -> usize {
        self.scratch.result_files().len()
    }

    fn finished_captures(&self) -> u32 {
        results::finished_captures(&self.scratch)
    }

    fn unconverted(&self) -> Vec<PathBuf> {
        self.conversions.waiting.clone()
    }

    fn has_lost_scratch(&self) -> bool {
        self.scratch.is_lost()
    }

    fn is_scratch_in_memory(&self) -> bool {
        self.scratch.is_in_memory
    }

    /// Without a cgroup, only what the profilers use is counted against the allocation. The site may
    /// not enforce it, and the program may then use much more.
    fn free_memory(&self, ranks: u64) -> u64 {
        let left = |allocated: u64| allocated.saturating_sub(self.scratch.memory_used() * ranks);
        memory::headroom().min(memory::allocated().map_or(u64::MAX, left))
    }

    fn half_converted(&self) -> Option<PathBuf> {
        conversion::half_converted(&self.scratch)
    }

    fn free_bytes(&self) -> u64 {
        free_bytes(self.scratch.path())
    }

    fn captured_bytes(&self) -> u64 {
        self.scratch.captured_bytes()
    }

    fn activity(&self) -> Activity {
        self.scratch.activity()
    }
}
