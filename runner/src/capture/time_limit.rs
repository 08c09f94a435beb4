//! Ends collection ahead of the job's or the step's time limit, so that there is time to write the
//! report.
//!
//! Slurm is asked once for what the environment does not tell. It is asked again before each
//! planned stop, because a limit can be extended. Only the lowest rank on a node runs squeue, and
//! the others ask that rank. All times in this file are in seconds.

use super::squeue::{self, End, unix_time};
use crate::event::Event;
use slurm_nsys_job::handoff::TaskSpec;
use slurm_nsys_node::control::{self, Limit, Question};
use slurm_nsys_policy::file::Policy;
use std::sync::mpsc::Sender;
use std::time::Duration;
use std::{env, io, thread};

/// Collection stops this long before the limit, unless the policy says otherwise.
const DEFAULT_MARGIN: u64 = 60;
/// A step that ends sooner than this costs slurmctld no query. No limit is shorter than a minute.
const FIRST_QUERY: u64 = 10;
/// If Slurm does not answer, it is asked again at these times after the start.
const RETRIES: [u64; 2] = [35, 120];
/// Two answers about the same limit differ by up to this much, as each counts from the moment of
/// its query.
const JITTER: u64 = 5;

/// The clock and the scheduler, which the tests replace.
trait Slurm {
    fn now(&self) -> u64;
    fn sleep_until(&mut self, time: u64);
    /// Returns `None` if Slurm does not answer. With `fresh`, an answer that another rank got
    /// earlier will not do.
    fn ask(&mut self, limit: Limit, fresh: bool) -> Option<End>;
}

struct Limits {
    margin: u64,
    /// Slurm puts the job's end into the environment from 23.02 on.
    job_end: End,
    /// A batch script has no step limit.
    has_step_limit: bool,
}

/// Starts the thread that sends [`Event::TimeIsUp`].
pub fn spawn(spec: &TaskSpec, policy: &Policy, events: Sender<Event>) -> io::Result<()> {
    let limits = Limits {
        margin: policy
            .defaults
            .stop_before_limit
            .map_or(DEFAULT_MARGIN, |margin| margin.0.into()),
        job_end: env::var("SLURM_JOB_END_TIME")
            .ok()
            .and_then(|time| time.parse().ok()),
        has_step_limit: spec.step.is_numbered(),
    };
    let mut slurm = ThroughLowestRank {
        node: spec.node.clone(),
        job: spec.job,
        step: spec.step.to_string(),
    };
    let watch = move || {
        if let Some(limit) = await_time_to_stop(&limits, &mut slurm) {
            let _ = events.send(Event::TimeIsUp(limit));
        }
    };
    thread::Builder::new().spawn(watch).map(drop)
}

/// Sleeps until collection must end, and returns the limit that demands it. Returns `None` if no
/// limit does.
fn await_time_to_stop(limits: &Limits, slurm: &mut impl Slurm) -> Option<Limit> {
    let start = slurm.now();
    // With OverTimeLimit, a step can start after the limit. That limit then means nothing.
    let ahead = |end: End| end.filter(|end| *end > start);
    let stop_time = |end| planned_stop(start, end, limits.margin);

    let first_stop = ahead(limits.job_end).map_or(u64::MAX, stop_time);
    slurm.sleep_until(first_stop.min(start + FIRST_QUERY));
    let mut learn = |limit| {
        let mut answer = slurm.ask(limit, false);
        // A busy slurmctld may miss a query.
        for time in RETRIES.map(|delay| start + delay) {
            if answer.is_none() && time < first_stop {
                slurm.sleep_until(time);
                answer = slurm.ask(limit, true);
            }
        }
        answer.flatten()
    };
    let job_end = limits.job_end.or_else(|| learn(Limit::Job));
    let step_end = if limits.has_step_limit {
        learn(Limit::Step)
    } else {
        None
    };

    let mut ends = [ahead(job_end), ahead(step_end)];
    loop {
        let known = [Limit::Job, Limit::Step]
            .into_iter()
            .filter_map(|limit| Some((limit, ends[limit as usize]?)));
        let (limit, end) = known.min_by_key(|(_, end)| *end)?;
        slurm.sleep_until(stop_time(end));
        match slurm.ask(limit, true) {
            Some(extended) if extended.is_none_or(|later| later > end + JITTER) => {
                ends[limit as usize] = extended
            }
            _ => return Some(limit),
        }
    }
}

/// A short step gives up no more than its last quarter.
fn planned_stop(start: u64, end: u64, margin: u64) -> u64 {
    end - margin.min(end.saturating_sub(start) / 4)
}

struct ThroughLowestRank {
    node: String,
    job: u32,
    step: String,
}

impl Slurm for ThroughLowestRank {
    fn now(&self) -> u64 {
        unix_time()
    }

    fn sleep_until(&mut self, time: u64) {
        thread::sleep(Duration::from_secs(time.saturating_sub(unix_time())));
    }

    fn ask(&mut self, limit: Limit, fresh: bool) -> Option<End> {
        // The second lowest rank serves if the lowest has just ended.
        control::runners(&self.node, self.job, Some(&self.step))
            .take(2)
            .find_map(|runner| {
                runner.set_read_timeout(Some(squeue::TIMEOUT * 2)).ok()?;
                control::send(&runner, &Question::End { limit, fresh }).ok()?;
                control::receive(&runner).ok()
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A clock that starts at 0, and a Slurm whose answer depends on the limit and the time.
    struct Fake<F> {
        now: u64,
        answer: F,
        queries: Vec<u64>,
    }

    impl<F: Fn(Limit, u64) -> Option<End>> Slurm for Fake<F> {
        fn now(&self) -> u64 {
            self.now
        }

        fn sleep_until(&mut self, time: u64) {
            self.now = self.now.max(time);
        }

        fn ask(&mut self, limit: Limit, _fresh: bool) -> Option<End> {
            self.queries.push(self.now);
            (self.answer)(limit, self.now)
        }
    }

    /// Returns the limit that stops collection, and the times of all queries.
    fn play(job_end: End, answer: impl Fn(Limit, u64) -> Option<End>) -> (Option<Limit>, Vec<u64>) {
        let limits = Limits {
            margin: 60,
            job_end,
            has_step_limit: true,
        };
        let mut slurm = Fake {
            now: 0,
            answer,
            queries: Vec::new(),
        };
        (await_time_to_stop(&limits, &mut slurm), slurm.queries)
    }

    #[test]
    fn the_earlier_limit_stops_collection_a_margin_ahead() {
        let ends = |job, step| move |limit, _| Some(if limit == Limit::Job { job } else { step });
        assert_eq!(
            play(Some(3600), ends(Some(3600), None)),
            (Some(Limit::Job), vec![10, 3540])
        );
        assert_eq!(
            play(Some(3600), ends(Some(3600), Some(600))),
            (Some(Limit::Step), vec![10, 540])
        );
        assert_eq!(
            play(None, ends(Some(3600), None)),
            (Some(Limit::Job), vec![10, 10, 3540])
        );
        assert_eq!(play(None, ends(None, None)), (None, vec![10, 10]));
    }

    #[test]
    fn an_extended_limit_is_followed_but_jitter_is_not() {
        let job_ends = |end| move |limit, _| Some((limit == Limit::Job).then_some(end));
        assert_eq!(play(Some(600), job_ends(1200)).1, [10, 540, 1140]);
        assert_eq!(play(Some(600), job_ends(603)).1, [10, 540]);
        assert_eq!(play(Some(600), |_, _| Some(None)), (None, vec![10, 540]));
    }

    #[test]
    fn a_slurm_that_does_not_answer_is_asked_twice_more_and_never_delays_the_stop() {
        assert_eq!(
            play(Some(3600), |_, _| None),
            (Some(Limit::Job), vec![10, 35, 120, 3540])
        );
        assert_eq!(
            play(Some(120), |_, _| None),
            (Some(Limit::Job), vec![10, 35, 90])
        );
        let late = |_, now| (now >= 35).then_some(Some(600));
        assert_eq!(
            play(Some(3600), late),
            (Some(Limit::Step), vec![10, 35, 540])
        );
    }

    #[test]
    fn a_limit_that_had_passed_at_the_start_stops_nothing() {
        assert_eq!(play(Some(0), |_, _| Some(Some(0))).0, None);
    }

    #[test]
    fn the_margin_shrinks_for_a_short_step() {
        assert_eq!(
            [3700, 340, 160, 100].map(|end| planned_stop(100, end, 60)),
            [3640, 280, 145, 100]
        );
    }
}
