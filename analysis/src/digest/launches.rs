//! Remembers recent CUDA calls, so that work on a GPU can be traced back to its launch.

use super::record::NONE;
use foldhash::HashMap;

/// At least this many calls are remembered. CUDA blocks a program long before it is so far ahead.
const KEPT: usize = 16_384;

/// Maps correlation ids to what is known about their calls. A graph's launch has many kernels, so
/// an entry stays after it has been used.
pub struct Launches<T> {
    newer: HashMap<u32, T>,
    older: HashMap<u32, T>,
}

impl<T> Default for Launches<T> {
    fn default() -> Self {
        Launches {
            newer: HashMap::default(),
            older: HashMap::default(),
        }
    }
}

impl<T: Copy> Launches<T> {
    pub fn insert(&mut self, correlation: u32, call: T) {
        if self.newer.len() >= KEPT {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        if correlation != NONE {
            self.newer.insert(correlation, call);
        }
    }

    pub fn get(&self, correlation: u32) -> Option<T> {
        self.newer
            .get(&correlation)
            .or_else(|| self.older.get(&correlation))
            .copied()
    }
}
