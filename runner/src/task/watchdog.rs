//! Tells a hung nsys from a slow one. A large capture takes many minutes to convert, so
//! this goes by progress, not by the clock.

use super::scratch::Scratch;
use slurm_nsys_node::files::measure;
use slurm_nsys_node::procfs::pids_in;
use std::fs;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_secs(1);
/// Ticks without progress after which nsys has hung: if it sleeps, and if it runs or waits for a
/// disk.
const IDLE_TICKS: u32 = 15;
const BUSY_TICKS: u32 = 60;
/// A reading that finds nsys busy serves for this many ticks. A crowded node then pays less for
/// being watched.
const BUSY_STRIDE: u32 = 4;
/// Ticks in which it may make progress before it must be done.
pub const START_TICKS: u32 = 120;
pub const FINISH_TICKS: u32 = 2 * 3600;

/// What is looked at in each tick.
#[derive(Clone, Copy, Default)]
struct Reading {
    bytes: u64,
    resident_pages: u64,
    busy: bool,
}

/// It counts ticks, not seconds, so that a suspended job is not taken for a hung one.
pub struct Watchdog {
    next: Instant,
    ticks_left: u32,
    latest: Reading,
    at_last_progress: Reading,
    stalled: u32,
    files_grow_anyway: bool,
}

impl Watchdog {
    pub fn new(ticks: u32) -> Watchdog {
        Watchdog {
            next: Instant::now() + TICK,
            ticks_left: ticks,
            latest: Reading::default(),
            at_last_progress: Reading::default(),
            stalled: 0,
            files_grow_anyway: false,
        }
    }

    /// While nsys collects, its files grow by themselves. So growth counts only if nsys is busy
    /// more often than not.
    pub fn beside_the_program() -> Watchdog {
        Watchdog {
            files_grow_anyway: true,
            ..Watchdog::new(FINISH_TICKS)
        }
    }

    pub fn until_next_tick(&self) -> Duration {
        self.next.saturating_duration_since(Instant::now())
    }

    /// Call it as often as you like.
    pub fn has_hung(&mut self, scratch: &Scratch) -> bool {
        if Instant::now() < self.next {
            return false;
        }
        if !self.latest.busy
            || self.files_grow_anyway
            || self.ticks_left.is_multiple_of(BUSY_STRIDE)
        {
            self.latest = read(scratch);
        }
        let hung = self.tick(self.latest);
        self.next = Instant::now() + TICK;
        hung
    }

    fn tick(&mut self, now: Reading) -> bool {
        let then = self.at_last_progress;
        let has_grown = now.bytes != then.bytes;
        if has_grown && !self.files_grow_anyway || now.resident_pages > then.resident_pages + 256 {
            (self.at_last_progress, self.stalled) = (now, 0);
        } else if has_grown && now.busy {
            self.at_last_progress.bytes = now.bytes;
            self.stalled = self.stalled.saturating_sub(BUSY_TICKS / IDLE_TICKS);
        } else {
            self.stalled += if now.busy { 1 } else { BUSY_TICKS / IDLE_TICKS };
        }
        self.ticks_left = self.ticks_left.saturating_sub(1);
        self.stalled >= BUSY_TICKS || self.ticks_left == 0
    }
}

fn read(scratch: &Scratch) -> Reading {
    let mut reading = Reading {
        bytes: measure(scratch.path(), fs::Metadata::len),
        ..Reading::default()
    };
    for pid in scratch.processes() {
        let memory = fs::read_to_string(format!("/proc/{pid}/statm")).unwrap_or_default();
        reading.resident_pages += memory
            .split(' ')
            .nth(1)
            .and_then(|pages| pages.parse().ok())
            .unwrap_or(0);
        reading.busy |= pids_in(&format!("/proc/{pid}/task")).iter().any(|thread| {
            let stat =
                fs::read_to_string(format!("/proc/{pid}/task/{thread}/stat")).unwrap_or_default();
            stat.rsplit_once(") ")
                .is_some_and(|(_, rest)| rest.starts_with(['R', 'D']))
        });
    }
    reading
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticks_until_hung(reading: impl Fn(u64) -> Reading) -> u64 {
        let mut watchdog = Watchdog::new(500);
        (1..).find(|tick| watchdog.tick(reading(*tick))).unwrap()
    }

    #[test]
    fn a_sleeping_nsys_is_given_up_sooner_than_a_spinning_one() {
        assert_eq!(ticks_until_hung(|_| Reading::default()), 15);
        assert_eq!(
            ticks_until_hung(|_| Reading {
                busy: true,
                ..Reading::default()
            }),
            60
        );
    }

    #[test]
    fn beside_the_program_growth_counts_only_for_an_nsys_that_is_mostly_busy() {
        let hangs = |busy_in_four| {
            let mut watchdog = Watchdog::beside_the_program();
            (1..500).any(|tick| {
                watchdog.tick(Reading {
                    bytes: tick,
                    resident_pages: 0,
                    busy: tick % 4 < busy_in_four,
                })
            })
        };
        assert_eq!([0, 1, 3, 4].map(hangs), [true, true, false, false]);
    }

    #[test]
    fn growing_files_or_memory_earn_time_up_to_the_limit() {
        assert_eq!(
            ticks_until_hung(|tick| Reading {
                bytes: tick / 10,
                ..Reading::default()
            }),
            500
        );
        assert_eq!(
            ticks_until_hung(|tick| Reading {
                resident_pages: tick * 100,
                ..Reading::default()
            }),
            500
        );
    }
}
