//! Decides whether the scratch file system is about to fill up.
//!
//! nsys maps its files into the program's memory, so on a full disk the program would die of
//! SIGBUS. A tmpfs also counts against the job's memory, and the program would be killed for that.

use super::interface::Observer;
use crate::event::StopReason;
use std::time::{Duration, Instant};

/// This many bytes are kept free, whatever else is expected.
const RESERVE: u64 = 16 << 20;
/// nsys may take this many seconds to stop collecting.
const SECONDS_TO_STOP: f64 = 2.0;
/// The most bytes that are expected to be written in a second.
const TOP_SPEED: f64 = 1e9;
/// The most bytes by which nsys is expected to grow a file at once.
const LARGEST_ALLOCATION: u64 = 1 << 30;

#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    bytes: u64,
}

pub struct DiskSpace {
    /// The number of profiled ranks on this node, which all use one file system.
    ranks: u64,
    free: Option<Reading>,
    captured: Reading,
    next_check: Instant,
}

impl DiskSpace {
    pub fn new(ranks: u32, now: Instant) -> DiskSpace {
        DiskSpace {
            ranks: ranks.max(1).into(),
            free: None,
            captured: Reading { at: now, bytes: 0 },
            next_check: now,
        }
    }

    /// The fuller the disk is, the sooner this is.
    pub fn next_check(&self) -> Instant {
        self.next_check
    }

    /// Returns why collection must end now, if it must.
    pub fn shortage(&mut self, now: Instant, observer: &impl Observer) -> Option<StopReason> {
        let on_disk = observer.free_bytes();
        let in_memory = observer
            .is_scratch_in_memory()
            .then(|| observer.free_memory(self.ranks));
        let (free, reason) = match in_memory {
            Some(free) if free < on_disk => (free, StopReason::MemoryIsFull),
            _ => (on_disk, StopReason::ScratchIsFull),
        };
        self.is_short(free, now, observer).then_some(reason)
    }

    fn is_short(&mut self, free: u64, now: Instant, observer: &impl Observer) -> bool {
        self.next_check = now + Duration::from_secs_f64((free as f64 / TOP_SPEED).clamp(0.1, 1.0));

        // nsys grows its files in large steps, so the speed is measured over a second or more.
        let reading = Reading {
            at: now,
            bytes: free,
        };
        let earlier = *self.free.get_or_insert(reading);
        let seconds = (now - earlier.at).as_secs_f64();
        if seconds >= 1.0 {
            self.free = Some(reading);
        }
        let speed = earlier.bytes.saturating_sub(free) as f64 / seconds.max(1.0);

        // Measuring the capture costs more than all else that a waiting runner does. So it is done
        // only if the capture can have grown enough to matter.
        let most_growth = ((now - self.captured.at).as_secs_f64() * TOP_SPEED) as u64;
        let at_most = self.captured.bytes + LARGEST_ALLOCATION + most_growth;
        if !is_tight(free, at_most, self.ranks, speed) {
            return false;
        }
        self.captured = Reading {
            at: now,
            bytes: observer.captured_bytes(),
        };
        is_tight(free, self.captured.bytes, self.ranks, speed)
    }
}

/// Writing its report takes each rank about as much space again as it has `captured`.
fn is_tight(free: u64, captured: u64, ranks: u64, bytes_per_second: f64) -> bool {
    free < RESERVE + captured * ranks + (bytes_per_second * SECONDS_TO_STOP) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_ranks_and_faster_growth_need_more_space() {
        let cases = [(1, 0.0), (10, 0.0), (1, 5e8)];
        assert_eq!(
            cases.map(|(ranks, speed)| is_tight(1000 << 20, 100 << 20, ranks, speed)),
            [false, true, true]
        );
    }
}
