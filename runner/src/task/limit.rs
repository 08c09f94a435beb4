//! Ends collection ahead of the job's or the step's time limit.
//!
//! Slurm is asked once for what the environment does not tell, and once before each planned stop,
//! since a limit can be extended. The lowest rank on the node asks, and the others ask that rank.

use super::channel::readable;
use super::job::Job;
use super::supervisor::Event;
use crate::sys;
use slurm_nsys_node::control::{self, Limit, Question};
use slurm_nsys_node::paths::on_path;
use slurm_nsys_policy::file::Policy;
use slurm_nsys_protocol::step::StepId;
use std::io::Read;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::Sender;
use std::time::{Duration, SystemTime};
use std::{env, thread};

/// All times here are in seconds.
const DEFAULT_MARGIN: u64 = 60;
/// A step that ends sooner costs slurmctld no query. No limit is shorter than a minute.
const FIRST_LOOK: u64 = 10;
/// When to ask again, from the start, if Slurm did not answer.
const RETRIES: [u64; 2] = [35, 120];
/// For how long one answer serves all ranks that are about to stop.
const FRESH: u64 = 10;
/// ProbeCache count from the moment of the query, and so differ by this much for one limit.
const JITTER: u64 = 5;
const PATIENCE: Duration = Duration::from_secs(10);

/// A Unix time, or `None` for no limit.
type End = Option<u64>;

fn now() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_secs())
}

/// `[DAYS-][HOURS:]MINUTES:SECONDS`
fn seconds(text: &str) -> Option<u64> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let clock = clock.split(':').try_fold(0, |sum, part| {
        Some(sum * 60 + u64::from(part.parse::<u32>().ok()?))
    });
    Some(u64::from(days.parse::<u32>().ok()?) * 86_400 + clock?)
}

/// A short step gives up no more than its last quarter.
fn planned_stop(start: u64, end: u64, margin: u64) -> u64 {
    end - margin.min(end.saturating_sub(start) / 4)
}

/// Asks squeue, and remembers.
pub struct Slurm {
    squeue: Option<PathBuf>,
    conf: Option<PathBuf>,
    /// As squeue takes it. The bare id of an array's last task would mean all its tasks.
    job: String,
    step: StepId,
    /// For each [`Limit`], when it was asked.
    known: [Option<(u64, Option<End>)>; 2],
}

impl Slurm {
    pub fn new(job: &Job, policy: &Policy) -> Slurm {
        let in_array = env::var("SLURM_ARRAY_JOB_ID")
            .and_then(|id| Ok(format!("{id}_{}", env::var("SLURM_ARRAY_TASK_ID")?)));
        Slurm {
            squeue: policy
                .slurm
                .squeue
                .as_ref()
                .map(|squeue| squeue.path().into()),
            conf: policy.slurm.conf.as_ref().map(|conf| conf.path().into()),
            job: in_array.unwrap_or(job.handoff.spec.job.to_string()),
            step: job.handoff.spec.step,
            known: [None; 2],
        }
    }

    /// `None` if Slurm does not tell.
    pub fn end(&mut self, limit: Limit, fresh: bool) -> Option<End> {
        let known =
            self.known[limit as usize].filter(|(asked, _)| !fresh || now() <= asked + FRESH);
        let (asked, end) = known.unwrap_or_else(|| {
            let end = self.query(limit);
            (now(), end)
        });
        self.known[limit as usize] = Some((asked, end));
        end
    }

    fn query(&self, limit: Limit) -> Option<End> {
        let what = match limit {
            Limit::Job => format!("--jobs={}", self.job),
            Limit::Step => format!("--steps={}.{}", self.job, self.step),
        };
        let mut squeue = Command::new(self.squeue.clone().or_else(|| on_path("squeue"))?);
        squeue
            .args(["--all", "--noheader", "--format=%l %M", &what])
            .env_clear();
        squeue.envs(env::vars_os().filter(|(name, _)| {
            ["PATH", "SLURM_CONF", "SLURM_CONF_SERVER"]
                .iter()
                .any(|kept| name == kept)
        }));
        squeue.envs(self.conf.iter().map(|conf| ("SLURM_CONF", conf)));
        // The supervisor reaps it.
        let mut child = sys::spawn_detached(
            squeue
                .stdin(Stdio::null())
                .stdout(Stdio::piped())
                .stderr(Stdio::null()),
            &[],
        )
        .ok()?;
        let (mut output, mut bytes) = (child.stdout.take()?, [0; 256]);
        if !readable(&[output.as_fd()], Some(PATIENCE))[0] {
            let _ = child.kill();
            return None;
        }
        let length = output.read(&mut bytes).ok()?;
        match str::from_utf8(&bytes[..length])
            .ok()?
            .lines()
            .next()?
            .split_once(' ')?
        {
            ("UNLIMITED", _) => Some(None),
            (limit, used) => Some(Some((now() + seconds(limit)?).checked_sub(seconds(used)?)?)),
        }
    }
}

pub struct Timer {
    node: String,
    job: u32,
    step: StepId,
    margin: u64,
}

impl Timer {
    pub fn new(job: &Job, policy: &Policy) -> Timer {
        let margin = policy
            .defaults
            .stop_before_limit
            .map_or(DEFAULT_MARGIN, |margin| margin.0.into());
        Timer {
            node: job.node.clone(),
            job: job.handoff.spec.job,
            step: job.handoff.spec.step,
            margin,
        }
    }

    fn ask(&self, limit: Limit, fresh: bool) -> Option<End> {
        // The second serves if the first has just ended.
        control::runners(&self.node, self.job, Some(&self.step.to_string()))
            .take(2)
            .find_map(|runner| {
                runner.set_read_timeout(Some(PATIENCE * 2)).ok()?;
                control::send(&runner, &Question::End { limit, fresh })
                    .and_then(|()| control::receive(&runner))
                    .ok()
            })
    }

    pub fn run(&self, events: &Sender<Event>) {
        let start = now();
        let sleep_until =
            |time: u64| thread::sleep(Duration::from_secs(time.saturating_sub(now())));
        // Slurm sets it from 23.02 on.
        let told: End = env::var("SLURM_JOB_END_TIME")
            .ok()
            .and_then(|time| time.parse().ok());
        let first_stop = told
            .filter(|end| *end > start)
            .map(|end| planned_stop(start, end, self.margin));
        sleep_until(first_stop.unwrap_or(u64::MAX).min(start + FIRST_LOOK));
        // A busy slurmctld may miss a query.
        let learn = |limit| {
            let mut times = RETRIES
                .iter()
                .map(|delay| start + delay)
                .take_while(|time| first_stop.is_none_or(|stop| *time < stop));
            self.ask(limit, false)
                .or_else(|| times.find_map(|time| (sleep_until(time), self.ask(limit, true)).1))?
        };
        let of_job = told.or_else(|| learn(Limit::Job));
        let of_step = self
            .step
            .is_numbered()
            .then(|| learn(Limit::Step))
            .flatten();
        // With OverTimeLimit a step can start after the limit.
        let mut ends = [of_job, of_step].map(|end| end.filter(|end| *end > start));
        let next = |ends: &[End; 2]| {
            let limits = [Limit::Job, Limit::Step].into_iter();
            limits
                .filter_map(|limit| Some((limit, ends[limit as usize]?)))
                .min_by_key(|(_, end)| *end)
        };
        while let Some((limit, end)) = next(&ends) {
            sleep_until(planned_stop(start, end, self.margin));
            match self.ask(limit, true) {
                Some(later) if later.is_none_or(|later| later > end + JITTER) => {
                    ends[limit as usize] = later
                }
                _ => return drop(events.send(Event::TimeIsUp(limit))),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_durations_are_read() {
        let read = ["0:07", "59:00", "1:02:03", "2-00:00:01", "INVALID", ""].map(seconds);
        assert_eq!(
            read,
            [Some(7), Some(3540), Some(3723), Some(172_801), None, None]
        );
    }

    #[test]
    fn the_margin_shrinks_for_a_short_step() {
        assert_eq!(
            [3700, 340, 160, 100].map(|end| planned_stop(100, end, 60)),
            [3640, 280, 145, 100]
        );
    }
}
