//! Tells a hung nsys from a slow one.
//!
//! A large capture takes many minutes to convert, so the watchdog goes by progress, and not by a
//! fixed timeout. It counts one-second ticks instead of reading elapsed time, so that a job which
//! was suspended is not taken for a hung one. It reads neither the clock nor `/proc` itself.

use std::ops::Range;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_secs(1);
/// An nsys that sleeps has hung after this many ticks without progress.
const IDLE_TICKS: u32 = 15;
/// An nsys that runs, or waits for a disk, has hung after this many ticks without progress.
const BUSY_TICKS: u32 = 60;
/// A reading that finds nsys busy serves for 8 ticks, and each further one in a row for 16. On a
/// crowded node nsys is busy for long, and the readings of all ranks would slow it down further.
const BUSY_STRIDES: [u32; 2] = [8, 16];
/// If the first tick comes this late, we had to wait for a CPU, and nsys most likely does too.
const CROWDED: Range<Duration> = Duration::from_millis(50)..Duration::from_secs(5);
/// However much progress it makes, nsys must have started the program within this many ticks.
const START_TICKS: u32 = 120;
/// The same limit for writing a report.
const FINISH_TICKS: u32 = 2 * 3600;
/// Memory must grow by more than this many pages to count as progress.
const PAGES_OF_PROGRESS: u64 = 256;

/// One reading of what nsys is doing.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    /// The size of all files in its scratch directory.
    pub bytes: u64,
    pub resident_pages: u64,
    /// Whether any of its threads runs or waits for a disk.
    pub busy: bool,
    /// How long this reading took, which can be seconds on a crowded node.
    pub took: Duration,
}

pub struct Watchdog {
    next_tick: Instant,
    ticks_left: u32,
    /// How many more ticks the latest reading serves for.
    ticks_to_skip: u32,
    has_ticked: bool,
    latest: Activity,
    at_last_progress: Activity,
    /// The ticks without progress, where an idle tick weighs more than a busy one.
    stalled: u32,
    files_grow_anyway: bool,
}

impl Watchdog {
    fn new(now: Instant, ticks: u32) -> Watchdog {
        Watchdog {
            next_tick: now + TICK,
            ticks_left: ticks,
            ticks_to_skip: 0,
            has_ticked: false,
            latest: Activity::default(),
            at_last_progress: Activity::default(),
            stalled: 0,
            files_grow_anyway: false,
        }
    }

    /// Watches an nsys that has not started the program yet.
    pub fn for_start(now: Instant) -> Watchdog {
        Watchdog::new(now, START_TICKS)
    }

    /// Watches an nsys that writes its report after the program has ended.
    pub fn for_finish(now: Instant) -> Watchdog {
        Watchdog::new(now, FINISH_TICKS)
    }

    /// Watches a command such as `nsys stop` while the program runs. The capture's files then grow
    /// by themselves, so their growth counts as progress only if nsys is busy more often than not.
    pub fn beside_the_program(now: Instant) -> Watchdog {
        Watchdog {
            files_grow_anyway: true,
            ..Watchdog::for_finish(now)
        }
    }

    pub fn until_next_tick(&self, now: Instant) -> Duration {
        self.next_tick.saturating_duration_since(now)
    }

    /// This may be called at any rate. It calls `read` at most once in a tick.
    pub fn has_hung(&mut self, now: Instant, read: impl FnOnce() -> Activity) -> bool {
        if now < self.next_tick {
            return false;
        }
        let is_first = !std::mem::replace(&mut self.has_ticked, true);
        if is_first && !self.files_grow_anyway && CROWDED.contains(&(now - self.next_tick)) {
            (self.latest.busy, self.ticks_to_skip) = (true, BUSY_STRIDES[0]);
        }
        self.next_tick = now + TICK;
        if self.ticks_to_skip == 0 {
            let was_busy = std::mem::replace(&mut self.latest, read()).busy;
            self.next_tick += self.latest.took;
            if self.latest.busy && !self.files_grow_anyway {
                self.ticks_to_skip = BUSY_STRIDES[usize::from(was_busy)] - 1;
            }
        } else {
            self.ticks_to_skip -= 1;
        }
        self.tick(self.latest)
    }

    fn tick(&mut self, now: Activity) -> bool {
        let then = self.at_last_progress;
        let has_grown = now.bytes != then.bytes;
        if has_grown && !self.files_grow_anyway
            || now.resident_pages > then.resident_pages + PAGES_OF_PROGRESS
        {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn ticks_until_hung(reading: impl Fn(u64) -> Activity) -> u64 {
        let mut watchdog = Watchdog::new(Instant::now(), 500);
        (1..).find(|tick| watchdog.tick(reading(*tick))).unwrap()
    }

    #[test]
    fn a_start_that_makes_progress_for_ever_is_given_up_after_two_minutes() {
        let start = Instant::now();
        let mut watchdog = Watchdog::for_start(start);
        let growing = |bytes| Activity {
            bytes,
            ..Activity::default()
        };
        let hung = (1..).find(|second| {
            watchdog.has_hung(start + Duration::from_secs(*second), || growing(*second))
        });
        assert_eq!(hung, Some(120));
    }

    #[test]
    fn the_time_of_a_slow_reading_is_not_held_against_nsys() {
        let start = Instant::now();
        let mut watchdog = Watchdog::for_start(start);
        let slow = || Activity {
            took: TICK,
            ..Activity::default()
        };
        let hung =
            (1..).find(|second| watchdog.has_hung(start + Duration::from_secs(*second), slow));
        assert_eq!(hung, Some(29));
    }

    #[test]
    fn a_first_tick_that_is_late_puts_the_first_reading_off_but_a_hang_is_still_found() {
        let start = Instant::now();
        let mut watchdog = Watchdog::for_start(start);
        let mut readings = Vec::new();
        let hung = (1..).find(|second| {
            let now = start + Duration::from_millis(second * 1000 + 200);
            watchdog.has_hung(now, || {
                readings.push(*second);
                Activity::default()
            })
        });
        assert_eq!((readings[0], hung), (9, Some(21)));
    }

    #[test]
    fn a_suspension_counts_as_one_tick() {
        let start = Instant::now();
        let mut watchdog = Watchdog::for_start(start);
        let resumed = start + Duration::from_secs(86_400);
        let hung = (0..).find(|second| {
            watchdog.has_hung(resumed + Duration::from_secs(*second), Activity::default)
        });
        assert_eq!(hung, Some(14));
    }

    #[test]
    fn a_sleeping_nsys_is_given_up_sooner_than_a_spinning_one() {
        assert_eq!(ticks_until_hung(|_| Activity::default()), 15);
        assert_eq!(
            ticks_until_hung(|_| Activity {
                busy: true,
                ..Activity::default()
            }),
            60
        );
    }

    #[test]
    fn beside_the_program_growth_counts_only_for_an_nsys_that_is_mostly_busy() {
        let hangs = |busy_in_four| {
            let mut watchdog = Watchdog::beside_the_program(Instant::now());
            (1..500).any(|tick| {
                watchdog.tick(Activity {
                    bytes: tick,
                    resident_pages: 0,
                    busy: tick % 4 < busy_in_four,
                    took: Duration::ZERO,
                })
            })
        };
        assert_eq!([0, 1, 3, 4].map(hangs), [true, true, false, false]);
    }

    #[test]
    fn growing_files_or_memory_earn_time_up_to_the_limit() {
        assert_eq!(
            ticks_until_hung(|tick| Activity {
                bytes: tick / 10,
                ..Activity::default()
            }),
            500
        );
        assert_eq!(
            ticks_until_hung(|tick| Activity {
                resident_pages: tick * 100,
                ..Activity::default()
            }),
            500
        );
    }
}
