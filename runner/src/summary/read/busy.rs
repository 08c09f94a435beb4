//! How long GPUs worked. Work on several streams overlaps, and counts once.

use crate::summary::digest::Busy;
use std::collections::{BTreeMap, VecDeque};

/// How many spans are held back, to put them in order.
const HELD: usize = 512;
const MAX_DEVICES: usize = 1024;

#[derive(Clone, Copy)]
pub struct Span {
    pub start: i64,
    pub end: i64,
    pub device: i64,
}

/// The length of the union of spans that come in the order of their starts.
struct Union {
    length: i64,
    until: i64,
}

impl Default for Union {
    fn default() -> Union {
        Union { length: 0, until: i64::MIN }
    }
}

impl Union {
    fn add(&mut self, Span { start, end, .. }: Span) {
        self.length = self.length.saturating_add(end.saturating_sub(start.max(self.until)).max(0));
        self.until = self.until.max(end);
    }
}

/// Takes spans that are nearly in order.
#[derive(Default)]
pub struct Unions {
    held: VecDeque<Span>,
    any: Union,
    devices: BTreeMap<i64, Union>,
    /// The start of the last span that was counted.
    reached: Option<i64>,
    is_out_of_order: bool,
}

impl Unions {
    pub fn add(&mut self, span: Span) {
        self.is_out_of_order |= Some(span.start) < self.reached;
        if !self.is_out_of_order {
            let at = self.held.iter().rposition(|earlier| earlier.start <= span.start).map_or(0, |at| at + 1);
            self.held.insert(at, span);
            self.count_all_but(HELD);
        }
    }

    fn count_all_but(&mut self, held: usize) {
        while let Some(span) = (self.held.len() > held).then(|| self.held.pop_front()).flatten() {
            self.reached = Some(span.start);
            self.any.add(span);
            if self.devices.len() < MAX_DEVICES || self.devices.contains_key(&span.device) {
                self.devices.entry(span.device).or_default().add(span);
            }
        }
    }

    /// `None` if the spans were too far out of order.
    pub fn finish(mut self) -> Option<Busy> {
        self.count_all_but(0);
        let by_device = self.devices.into_iter().map(|(id, union)| (id, union.length)).collect();
        (!self.is_out_of_order).then_some(Busy { any: self.any.length, by_device })
    }
}
