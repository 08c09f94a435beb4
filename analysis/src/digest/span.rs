//! Finds the working span of a GPU, which leaves out the program's start-up.

use super::census::Process;
use super::cuts::{self, Cut};
use super::record::Record;
use super::role::Role;
use crate::statistics::median;
use std::ops::Range;

/// First kernels are start-up if they take under a twentieth of all kernel time, and are followed
/// by a pause of this length that is also a tenth of the time from the first kernel to the last.
const START_UP_PAUSE_NS: i64 = 500_000_000;
/// The first iterations are start-up while they take this many times as long as the median one.
pub const WARM_UP_FACTOR: f64 = 1.5;

/// The time from the first start to the last end of some events, which come in order.
#[derive(Clone, Default)]
pub struct Extent(pub Option<Range<i64>>);

impl Extent {
    pub fn add(&mut self, record: &Record) {
        let extent = self.0.get_or_insert(record.start..record.end);
        extent.end = extent.end.max(record.end);
    }
}

/// The part of a loop that follows its start-up.
pub struct Steady {
    start: i64,
    /// The median length of an iteration, and the time of all that follow the start-up.
    usual: i64,
    length: i64,
}

impl Steady {
    pub fn of(start: i64, cuts: &[Cut]) -> Option<Steady> {
        let lengths = || cuts::lengths(start, cuts).map(|ns| ns as f64);
        let usual = median(lengths())?;
        let warm_up = lengths().position(|length| length <= usual * WARM_UP_FACTOR)?;
        let start = cuts[..warm_up].last().map_or(start, |cut| cut.end);
        Some(Steady {
            start,
            usual: usual as i64,
            length: cuts.last()?.end - start,
        })
    }
}

#[derive(Clone, Default)]
pub struct Device {
    pub kernels: Extent,
    kernel_ns: i64,
    copies: Extent,
    in_iterations: Extent,
}

impl Device {
    pub fn add(
        &mut self,
        record: &Record,
        role: Role,
        is_in_an_iteration: bool,
        process: &Process,
    ) {
        if is_in_an_iteration {
            self.in_iterations.add(record);
        }
        if role == Role::Copy {
            return self.copies.add(record);
        }
        if let Some(so_far) = &self.kernels.0 {
            let pause = START_UP_PAUSE_NS.max((process.last_kernel_end - so_far.start) / 10);
            let share = process.kernel_ns / 20 / process.devices.len() as i64;
            if record.start - so_far.end >= pause && self.kernel_ns < share {
                self.kernels = Extent::default();
            }
        }
        self.kernels.add(record);
        self.kernel_ns = self.kernel_ns.saturating_add(record.duration());
    }

    pub fn span(&self, steady: Option<&Steady>) -> Range<i64> {
        let mut span = self
            .kernels
            .0
            .clone()
            .or(self.copies.0.clone())
            .unwrap_or(0..0);
        if let Some(work) = &self.in_iterations.0 {
            span = span.start.min(work.start)..span.end.max(work.end);
        }
        // Work that comes less than an iteration ahead of the loop is a part of it. A loop that is
        // too short to hold half of the kernels' time is not the main work.
        let is_start_up = |steady: &&Steady| {
            span.contains(&steady.start)
                && steady.start - span.start > steady.usual
                && steady.length >= self.kernel_ns / 2
        };
        steady
            .filter(is_start_up)
            .map_or(span.start, |steady| steady.start)..span.end
    }
}
