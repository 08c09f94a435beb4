//! The compact form in which events are sorted by time.

use super::names::LabelId;
use bytemuck::{Pod, Zeroable};
use std::ops::Range;

/// Stands for a missing number in a [`Record`].
pub const NONE: u32 = u32::MAX;
/// Times are kept within this bound, so that no difference or sum of two can overflow.
pub const MAX_TIME: i64 = 1 << 61;
pub const ALWAYS: Range<i64> = -MAX_TIME..MAX_TIME + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    pub start: i64,
    pub end: i64,
    pub bytes: i64,
    pub raw_name: u32,
    pub label: LabelId,
    /// The number in a range's name, or the stream of work on a GPU.
    pub number: u32,
    /// The id of a thread, or the index of a GPU among those of its process.
    pub place: u32,
    /// The correlation id of CUDA, or the members of a collective MPI call.
    pub link: u32,
    /// An index into the census's processes.
    pub process: u16,
    pub is_open: u16,
}

impl Record {
    pub fn duration(&self) -> i64 {
        self.end - self.start
    }

    pub fn is_open(&self) -> bool {
        self.is_open != 0
    }

    /// Returns the part of the event that lies in the window. Its bytes shrink in proportion.
    #[inline]
    pub fn within(&self, window: &Range<i64>) -> Option<Record> {
        if window.contains(&self.start) && self.end <= window.end {
            return Some(*self);
        }
        let (start, end) = (self.start.max(window.start), self.end.min(window.end));
        (start < end).then(|| Record {
            start,
            end,
            bytes: (self.bytes as f64 * (end - start) as f64 / self.duration() as f64) as i64,
            ..*self
        })
    }
}

pub fn intersection(a: &Range<i64>, b: &Range<i64>) -> Range<i64> {
    let start = a.start.max(b.start);
    start..a.end.min(b.end).max(start)
}

pub fn length(span: &Range<i64>) -> i64 {
    (span.end - span.start).max(0)
}
