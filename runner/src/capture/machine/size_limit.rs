//! Decides whether a capture is about to pass `--nsys-max-size`.

use super::interface::Observer;
use slurm_nsys_protocol::capture::MaxSize;
use std::time::{Duration, Instant};

/// nsys may take this many seconds to stop collecting.
const SECONDS_TO_STOP: f64 = 1.0;
/// The most bytes that are expected to be written in a second.
const TOP_SPEED: f64 = 1e9;
/// nsys grows its files in steps, so the speed is averaged over at least this many seconds.
const LEAST_SPAN: f64 = 0.25;

pub struct SizeLimit {
    pub limit: MaxSize,
    /// The time and the size from which the speed is measured.
    earlier: Option<(Instant, u64)>,
    next_check: Instant,
}

impl SizeLimit {
    pub fn new(limit: MaxSize, now: Instant) -> SizeLimit {
        SizeLimit {
            limit,
            earlier: None,
            next_check: now,
        }
    }

    /// Returns `None` if there is no limit.
    pub fn next_check(&self) -> Option<Instant> {
        (self.limit != MaxSize::NONE).then_some(self.next_check)
    }

    /// This may be called at any rate.
    pub fn is_near(&mut self, now: Instant, observer: &impl Observer) -> bool {
        if self.next_check().is_none_or(|next| now < next) {
            return false;
        }
        let size = observer.captured_bytes();
        let left = self.limit.0.saturating_sub(size) as f64;
        self.next_check = now + Duration::from_secs_f64((left / TOP_SPEED / 2.0).clamp(0.02, 0.5));

        let (then, size_then) = *self.earlier.get_or_insert((now, size));
        let seconds = (now - then).as_secs_f64();
        if seconds >= LEAST_SPAN {
            self.earlier = Some((now, size));
        }
        let speed = size.saturating_sub(size_then) as f64 / seconds.max(LEAST_SPAN);
        speed * SECONDS_TO_STOP >= left
    }
}
