//! Measures how long the GPUs of a capture worked, for all its processes together.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How long GPUs worked, in nanoseconds. Work that overlaps counts once.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Busy {
    /// The time during which at least one GPU worked.
    pub any: i64,
    /// The same without NCCL's kernels, which run while they wait.
    pub without_nccl: i64,
    pub by_device: BTreeMap<i64, i64>,
}

/// Measures the union of spans that arrive in the order of their starts.
#[derive(Default)]
struct Union {
    length: i64,
    until: Option<i64>,
}

impl Union {
    fn add(&mut self, start: i64, end: i64) {
        self.length += (end - start.max(self.until.unwrap_or(start))).max(0);
        self.until = self.until.max(Some(end));
    }
}

#[derive(Default)]
pub struct Unions {
    any: Union,
    without_nccl: Union,
    by_device: BTreeMap<i64, Union>,
}

impl Unions {
    #[inline]
    pub fn add(&mut self, device: i64, start: i64, end: i64, is_nccl: bool) {
        self.any.add(start, end);
        self.by_device.entry(device).or_default().add(start, end);
        if !is_nccl {
            self.without_nccl.add(start, end);
        }
    }

    /// Returns `None` if no GPU did any work.
    pub fn busy(self) -> Option<Busy> {
        (!self.by_device.is_empty()).then(|| Busy {
            any: self.any.length,
            without_nccl: self.without_nccl.length,
            by_device: self
                .by_device
                .into_iter()
                .map(|(device, union)| (device, union.length))
                .collect(),
        })
    }
}
