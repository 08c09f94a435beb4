//! Ends collection ahead of the job's or the step's time limit, so that there is time to write the
//! report.
//!
//! Slurm is asked again and again, because a limit can be shortened or extended. Only the lowest
//! rank on a node runs squeue, and the others ask that rank. All times in this file are in seconds.

use super::squeue::{self, End, unix_time};
use crate::event::Event;
use slurm_nsys_job::handoff::TaskSpec;
use slurm_nsys_node::control::{self, Limit, Question};
use slurm_nsys_policy::file::Policy;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};
use std::{env, io, iter, thread};

/// Collection stops this long before the limit, unless the policy says otherwise.
const DEFAULT_MARGIN: u64 = 60;
/// A step that ends sooner than this costs slurmctld no query. No limit is shorter than a minute.
const FIRST_QUERY: u64 = 10;
/// The time between two queries. It grows by a second for each node beyond this many, so that no
/// step costs slurmctld more than two queries a second.
const PERIOD: u64 = 30;
/// Two answers about the same limit differ by up to this much, as each counts from the moment of
/// its query.
const JITTER: u64 = 5;

/// The clock and the scheduler, which the tests replace.
trait Slurm {
    fn now(&self) -> u64;
    fn sleep_until(&mut self, time: u64);
    /// Returns `None` if Slurm does not answer.
    fn ask(&mut self, limit: Limit) -> Option<End>;
}

struct Limits {
    margin: u64,
    /// Slurm puts the job's end into the environment from 23.02 on.
    job_end: End,
    /// A batch script has no step limit.
    has_step_limit: bool,
    nodes: u64,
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
        nodes: env::var("SLURM_STEP_NUM_NODES")
            .ok()
            .and_then(|count| count.parse().ok())
            .unwrap_or(1),
    };
    let mut slurm = ThroughLowestRank {
        node: spec.node.clone(),
        job: spec.job,
        step: spec.step.to_string(),
        last: None,
    };
    let watch = move || {
        let (limit, end) = await_time_to_stop(&limits, &mut slurm);
        let left = Duration::from_secs(end.saturating_sub(unix_time()));
        let _ = events.send(Event::TimeIsUp(limit, Instant::now() + left));
    };
    thread::Builder::new().spawn(watch).map(drop)
}

/// Sleeps until collection must end, and returns the limit that demands it, with its time.
fn await_time_to_stop(limits: &Limits, slurm: &mut impl Slurm) -> (Limit, u64) {
    let start = slurm.now();
    let kinds = [Limit::Job, Limit::Step];
    let kinds = &kinds[..if limits.has_step_limit { 2 } else { 1 }];
    // With OverTimeLimit, a step can start after the limit. That limit then means nothing.
    let nearest = |ends: [End; 2]| {
        let known = kinds
            .iter()
            .filter_map(|limit| Some((*limit, ends[*limit as usize]?)));
        known
            .filter(|(_, end)| *end > start)
            .min_by_key(|(_, end)| *end)
    };
    let stop_time = |(_, end): (Limit, u64)| planned_stop(start, end, limits.margin);

    let (mut ends, mut next_query) = ([limits.job_end, None], start + FIRST_QUERY);
    loop {
        slurm.sleep_until(nearest(ends).map_or(u64::MAX, stop_time).min(next_query));
        next_query = slurm.now() + PERIOD.max(limits.nodes);
        for limit in kinds {
            let known = &mut ends[*limit as usize];
            match (*known, slurm.ask(*limit)) {
                (Some(old), Some(Some(new))) if old.abs_diff(new) <= JITTER => {}
                (_, Some(end)) => *known = end,
                (_, None) => {}
            }
            // A slurmctld that is slow to answer one query gets no second one before a stop.
            if let Some(due) =
                nearest(ends).filter(|due| due.0 == *limit && stop_time(*due) <= slurm.now())
            {
                return due;
            }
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
    /// The connection over which the last answer came.
    last: Option<UnixStream>,
}

impl Slurm for ThroughLowestRank {
    fn now(&self) -> u64 {
        unix_time()
    }

    fn sleep_until(&mut self, time: u64) {
        thread::sleep(Duration::from_secs(time.saturating_sub(unix_time())));
    }

    fn ask(&mut self, limit: Limit) -> Option<End> {
        let known = self.last.take().and_then(|last| control::reconnect(&last));
        // The second lowest rank serves if the lowest has just ended.
        let search =
            iter::once_with(|| control::runners(&self.node, self.job, Some(&self.step))).flatten();
        let (runner, end) = known.into_iter().chain(search).take(2).find_map(|runner| {
            runner.set_read_timeout(Some(squeue::TIMEOUT * 2)).ok()?;
            control::send(&runner, &Question::End { limit, fresh: true }).ok()?;
            control::receive(&runner).ok().map(|end| (runner, end))
        })?;
        self.last = Some(runner);
        Some(end)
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

        fn ask(&mut self, limit: Limit) -> Option<End> {
            self.queries.push(self.now);
            (self.answer)(limit, self.now)
        }
    }

    /// Returns the limit that stops collection, the time of the stop, and the number of queries.
    fn play(
        job_end: End,
        nodes: u64,
        answer: impl Fn(Limit, u64) -> Option<End>,
    ) -> (Limit, u64, usize) {
        let limits = Limits {
            margin: 60,
            job_end,
            has_step_limit: true,
            nodes,
        };
        let mut slurm = Fake {
            now: 0,
            answer,
            queries: Vec::new(),
        };
        let (limit, _) = await_time_to_stop(&limits, &mut slurm);
        (limit, slurm.now, slurm.queries.len())
    }

    fn stop(job_end: End, answer: impl Fn(Limit, u64) -> Option<End>) -> (Limit, u64) {
        let (limit, time, _) = play(job_end, 1, answer);
        (limit, time)
    }

    #[test]
    fn the_earlier_limit_stops_collection_a_margin_ahead() {
        let ends = |job, step| move |limit, _| Some(if limit == Limit::Job { job } else { step });
        assert_eq!(stop(Some(3600), ends(Some(3600), None)), (Limit::Job, 3540));
        assert_eq!(
            stop(Some(3600), ends(Some(3600), Some(600))),
            (Limit::Step, 540)
        );
        assert_eq!(stop(None, ends(Some(3600), None)), (Limit::Job, 3540));
    }

    #[test]
    fn a_changed_limit_is_followed_but_jitter_is_not() {
        for (end, time) in [(1200, 1140), (603, 540), (300, 240), (110, 100)] {
            let changes = |limit, now| {
                Some((limit == Limit::Job).then_some(if now < 90 { 600 } else { end }))
            };
            assert_eq!(stop(Some(600), changes), (Limit::Job, time));
        }
        let is_set_later = |_, now| Some((now > 5000).then_some(6000));
        assert_eq!(stop(Some(600), is_set_later), (Limit::Job, 5940));
    }

    #[test]
    fn a_slurm_that_does_not_answer_never_delays_the_stop() {
        assert_eq!(stop(Some(120), |_, _| None), (Limit::Job, 90));
        let late = |limit, now| (now >= 35 && limit == Limit::Step).then_some(Some(600));
        assert_eq!(stop(Some(3600), late), (Limit::Step, 540));
    }

    #[test]
    fn a_limit_that_had_passed_at_the_start_stops_nothing() {
        let ends = |limit, _| Some(Some(if limit == Limit::Job { 0 } else { 600 }));
        assert_eq!(stop(Some(0), ends), (Limit::Step, 540));
    }

    #[test]
    fn a_thousand_nodes_ask_about_twice_a_second() {
        let (_, seconds, queries) = play(Some(86_400), 1000, |_, _| Some(Some(86_400)));
        assert_eq!(queries as u64 * 1000 / seconds, 2);
    }

    #[test]
    fn the_margin_shrinks_for_a_short_step() {
        assert_eq!(
            [3700, 340, 160, 100].map(|end| planned_stop(100, end, 60)),
            [3640, 280, 145, 100]
        );
    }
}
