//! Keeps srun's `--wait` from killing a step for the time that nsys takes.
//!
//! When the first task ends, srun sets an alarm, and kills the step when that rings. A rank that is
//! not profiled ends long before one that must save its capture. So a thread puts the alarm off for
//! as long as no profiled program runs and some rank waits for nsys. `SLURM_WAIT` and the site's
//! `WaitTime` set the same alarm.

use super::step::Step;
use super::sys::{alarm_in, set_alarm};
use nix::sys::signal::{SigSet, SigmaskHow};
use slurm_nsys_job::manifest::Stage;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(100);
/// The manifests are read only when the alarm is this near.
const LEAD: Duration = Duration::from_millis(600);
/// The alarm rings after all if the manifests take this long to read.
const TIME_TO_READ: Duration = Duration::from_secs(30);
/// While ranks save their captures, the alarm is put off by this much at a time.
const WHILE_SAVING: Duration = Duration::from_secs(2);
/// The alarm is put off once by this much for no reason that the manifests show. A program starts
/// later under nsys and runs more slowly, and a runner says that it is done before srun hears of it.
const GRACE: Duration = Duration::from_secs(3);
/// A runner that was killed stays at its stage for ever. So each is believed only for this long.
const LONGEST_START: Duration = Duration::from_secs(180);
const LONGEST_DELAY: Duration = Duration::from_secs(1800);

static HAS_RUNG: AtomicBool = AtomicBool::new(false);

pub fn spawn(step: &'static Step) {
    // The thread inherits this mask, so that it takes none of srun's signals.
    let Ok(mask) = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK) else {
        return;
    };
    let _ = thread::Builder::new().spawn(|| put_alarm_off(step));
    let _ = mask.thread_set_mask();
}

fn put_alarm_off(step: &Step) {
    let wait = loop {
        thread::sleep(POLL);
        if let Some(left) = alarm_in() {
            break left + POLL;
        }
    };
    let (began, mut grace) = (Instant::now(), true);
    while let Some(left) = alarm_in().filter(|_| began.elapsed() < wait + LONGEST_DELAY) {
        if left > LEAD {
            thread::sleep(left - LEAD);
            continue;
        }
        set_alarm(TIME_TO_READ);
        let mut stages: Vec<Stage> = step.ranks().map(|rank| rank.stage).collect();
        stages.retain(|stage| *stage != Stage::Starting || began.elapsed() < LONGEST_START);
        let delay = delay(&stages, wait);
        let has_grace = std::mem::replace(&mut grace, delay.is_some()) && !stages.is_empty();
        let Some(delay) = delay.or(has_grace.then_some(GRACE)) else {
            set_alarm(left);
            return HAS_RUNG.store(true, Ordering::Relaxed);
        };
        set_alarm(left + delay);
    }
}

pub fn has_rung() -> bool {
    HAS_RUNG.load(Ordering::Relaxed)
}

/// Returns by how much to put the alarm off. A program that nsys has yet to start gets the whole
/// `wait`, as it would have had without nsys.
fn delay(stages: &[Stage], wait: Duration) -> Option<Duration> {
    if stages.contains(&Stage::Starting) {
        Some(wait)
    } else if stages.contains(&Stage::Running) {
        None
    } else {
        stages.contains(&Stage::Saving).then_some(WHILE_SAVING)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Stage::*;

    #[test]
    fn only_the_time_of_nsys_puts_the_alarm_off() {
        let wait = Duration::from_secs(60);
        let cases: [&[Stage]; 5] = [
            &[],
            &[Ended],
            &[Saving, Running],
            &[Ended, Saving],
            &[Starting, Running],
        ];
        assert_eq!(
            cases.map(|stages| delay(stages, wait)),
            [None, None, None, Some(WHILE_SAVING), Some(wait)]
        );
    }
}
