//! Watches the room in scratch. nsys maps its files, so on a full disk the program would die of
//! SIGBUS.

use super::scratch::Scratch;
use slurm_nsys_node::files::free_bytes;
use std::time::{Duration, Instant};

/// Kept free whatever else is expected.
const RESERVE: u64 = 16 << 20;
/// How long nsys may take to stop collecting, in seconds.
const LAG: f64 = 2.0;
/// The most that is expected to be written in a second. It sets how often a tight disk is looked
/// at.
const TOP_SPEED: f64 = 1e9;
/// The most that nsys is expected to claim at once.
const LEAP: u64 = 1 << 30;

pub struct Room {
    /// Those on this node, which all use one file system.
    ranks: u64,
    /// The free bytes, and the captured ones, each with the time of the reading.
    last: Option<(Instant, u64)>,
    used: (Instant, u64),
    pub next_look: Instant,
}

/// Writing the report takes about as much again as each rank has `used`.
fn is_tight(free: u64, used: u64, ranks: u64, bytes_a_second: f64) -> bool {
    free < RESERVE + used * ranks + (bytes_a_second * LAG) as u64
}

impl Room {
    pub fn new(ranks: u32) -> Room {
        Room {
            ranks: ranks.max(1).into(),
            last: None,
            used: (Instant::now(), 0),
            next_look: Instant::now(),
        }
    }

    /// Whether collection must end now.
    pub fn is_short(&mut self, scratch: &Scratch) -> bool {
        let (now, free) = (Instant::now(), free_bytes(scratch.path()));
        self.next_look = now + Duration::from_secs_f64((free as f64 / TOP_SPEED).clamp(0.1, 1.0));
        // nsys grows its files in leaps, so the speed is taken over a second or more.
        let (then, earlier) = *self.last.get_or_insert((now, free));
        let elapsed = (now - then).as_secs_f64();
        self.last = self.last.filter(|_| elapsed < 1.0).or(Some((now, free)));
        let speed = earlier.saturating_sub(free) as f64 / elapsed.max(1.0);
        // Measuring costs more than all else that a waiting runner does.
        let at_most = self.used.1 + LEAP + ((now - self.used.0).as_secs_f64() * TOP_SPEED) as u64;
        if !is_tight(free, at_most, self.ranks, speed) {
            return false;
        }
        self.used = (now, scratch.captured_bytes());
        is_tight(free, self.used.1, self.ranks, speed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_ranks_and_faster_growth_need_more_room() {
        let cases = [(1, 0.0), (10, 0.0), (1, 5e8)];
        assert_eq!(
            cases.map(|(ranks, speed)| is_tight(1000 << 20, 100 << 20, ranks, speed)),
            [false, true, true]
        );
    }
}
