//! Asks squeue when the job or the step will end, and remembers the answer for the node's other
//! ranks.

use slurm_nsys_job::handoff::TaskSpec;
use slurm_nsys_node::child::{self, Streams};
use slurm_nsys_node::control::Limit;
use slurm_nsys_node::paths::on_path;
use slurm_nsys_policy::file::Policy;
use slurm_nsys_protocol::step::StepId;
use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

pub const TIMEOUT: Duration = Duration::from_secs(10);
/// One answer serves all ranks that are about to stop for this many seconds.
const FRESH_SECONDS: u64 = 10;
/// squeue gets only these of the user's variables, since others would change its output.
const KEPT_VARIABLES: [&str; 3] = ["PATH", "SLURM_CONF", "SLURM_CONF_SERVER"];

/// The Unix time at which a limit is reached, or `None` if there is no limit.
pub type End = Option<u64>;

pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_secs())
}

pub struct Squeue {
    program: Option<PathBuf>,
    conf: Option<PathBuf>,
    /// The job's id as squeue takes it. The bare id of an array's last task would mean all its
    /// tasks.
    job: String,
    step: StepId,
    /// The latest answer for each [`Limit`], with the time at which it came.
    known: [Option<(u64, Option<End>)>; 2],
}

impl Squeue {
    pub fn new(spec: &TaskSpec, policy: &Policy) -> Squeue {
        let job = match (
            env::var("SLURM_ARRAY_JOB_ID"),
            env::var("SLURM_ARRAY_TASK_ID"),
        ) {
            (Ok(array), Ok(index)) => format!("{array}_{index}"),
            _ => spec.job.to_string(),
        };
        Squeue {
            program: policy
                .slurm
                .squeue
                .as_ref()
                .map(|squeue| squeue.path().into()),
            conf: policy.slurm.conf.as_ref().map(|conf| conf.path().into()),
            job,
            step: spec.step,
            known: [None; 2],
        }
    }

    /// Returns `None` if Slurm does not tell. With `fresh`, an old answer is not reused.
    pub fn end(&mut self, limit: Limit, fresh: bool) -> Option<End> {
        if let Some((answered, end)) = self.known[limit as usize]
            && (!fresh || unix_time() <= answered + FRESH_SECONDS)
        {
            return end;
        }
        let end = self.query(limit);
        self.known[limit as usize] = Some((unix_time(), end));
        end
    }

    fn query(&self, limit: Limit) -> Option<End> {
        let selection = match limit {
            Limit::Job => format!("--jobs={}", self.job),
            Limit::Step => format!("--steps={}.{}", self.job, self.step),
        };
        let mut squeue = Command::new(self.program.clone().or_else(|| on_path("squeue"))?);
        squeue.args(["--all", "--noheader", "--format=%l %M", &selection]);
        squeue.env_clear().envs(
            env::vars_os().filter(|(name, _)| KEPT_VARIABLES.iter().any(|kept| name == kept)),
        );
        if let Some(conf) = &self.conf {
            squeue.env("SLURM_CONF", conf);
        }
        let output =
            child::run(&mut squeue, child::Limit::after(TIMEOUT), Streams::Capture).ok()??;
        match output.stdout.lines().next()?.split_once(' ')? {
            ("UNLIMITED", _) => Some(None),
            (allowed, used) => Some(Some(
                (unix_time() + seconds(allowed)?).checked_sub(seconds(used)?)?,
            )),
        }
    }
}

/// Parses a duration of the form `[DAYS-][HOURS:]MINUTES:SECONDS`.
fn seconds(text: &str) -> Option<u64> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let clock = clock.split(':').try_fold(0, |sum, part| {
        Some(sum * 60 + u64::from(part.parse::<u32>().ok()?))
    });
    Some(u64::from(days.parse::<u32>().ok()?) * 86_400 + clock?)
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
}
