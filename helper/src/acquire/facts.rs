//! Looks up what a decision needs to know: from Slurm, and from the user and group databases. Each
//! look-up has a time limit, and runs at most once for each step on a node.

use super::task::Task;
use crate::child;
use crate::error::Result;
use nix::unistd::{Group, User};
use slurm_nsys_policy::decision::{Facts, JobFacts};
use slurm_nsys_policy::file::Policy;
use slurm_nsys_policy::squeue::Question;
use slurm_nsys_policy::trust;
use std::ffi::OsStr;
use std::time::{Duration, SystemTime};

const SQUEUE_TIMEOUT: Duration = Duration::from_secs(10);
const NAME_TIMEOUT: Duration = Duration::from_secs(5);

pub struct LookUps<'a> {
    pub policy: &'a Policy,
    pub task: &'a Task<'a>,
}

impl Facts for LookUps<'_> {
    fn job(&self) -> Result<JobFacts> {
        let answer = self.task.step.once("facts", SQUEUE_TIMEOUT, || {
            let record = &self.task.step.record;
            let question = Question::new(record.job, record.slurm);
            let text = self.squeue(&question.arguments.each_ref().map(String::as_str))?;
            let job = question.read(&text, record.uid)?;
            Ok(format!(
                "{}|{}|{}",
                job.exclusive, job.partition, job.account
            ))
        })?;
        let [exclusive, partition, account] = answer.splitn(3, '|').collect::<Vec<_>>()[..] else {
            return Err("its answer is damaged".into());
        };
        Ok(JobFacts {
            account: account.into(),
            partition: partition.into(),
            exclusive: exclusive == "true",
        })
    }

    fn shares_gpus(&self) -> bool {
        self.task.claims.shared
    }

    fn uid_of(&self, name: &str) -> Option<u32> {
        self.id_of("user", name, |name| {
            Some(User::from_name(name).ok()??.uid.as_raw())
        })
    }

    fn gid_of(&self, name: &str) -> Option<u32> {
        self.id_of("group", name, |name| {
            Some(Group::from_name(name).ok()??.gid.as_raw())
        })
    }
}

impl LookUps<'_> {
    fn id_of(&self, kind: &str, name: &str, look_up: fn(&str) -> Option<u32>) -> Option<u32> {
        let file = format!(
            "once-{kind}-{}",
            name.replace('%', "%25").replace('/', "%2F")
        );
        let work = || {
            Ok(look_up(name)
                .map(|id| format!("\n{id}"))
                .unwrap_or_default())
        };
        let answer = self.task.step.once(&file, NAME_TIMEOUT, || {
            child::function(&format!("the look-up of a {kind}"), &[], NAME_TIMEOUT, work)
                .inspect_err(|error| self.task.log("failure", "all", error))
        });
        // A module of the name service may have printed something before our line.
        answer.ok()?.rsplit_once('\n')?.1.parse().ok()
    }

    /// Returns when the job was submitted. That is unknown for a job that has been requeued, since
    /// Slurm then shows the time of the requeue.
    pub fn submit_time(&self) -> Option<SystemTime> {
        let job = self.task.step.record.job;
        let (jobs, format) = (
            format!("--jobs={job}"),
            "--Format=JobID:|,RestartCnt:|,SubmitTime:|",
        );
        let ask = || self.squeue(&["--noheader", "--states=all", &jobs, format]);
        let text = self
            .task
            .step
            .once("once-submitted", SQUEUE_TIMEOUT, ask)
            .ok()?;
        let seconds = text
            .lines()
            .find_map(|line| line.strip_prefix(&format!("{job}|0|")))?;
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(
            seconds.strip_suffix('|')?.parse().ok()?,
        ))
    }

    fn squeue(&self, arguments: &[&str]) -> Result<String> {
        let mut variables = vec![("SLURM_TIME_FORMAT", OsStr::new("%s"))];
        if let Some(conf) = &self.policy.slurm.conf {
            // This file can name plugins, which squeue would run as root.
            trust::check_program(conf.path()).map_err(|untrusted| untrusted.to_string())?;
            variables.push(("SLURM_CONF", conf.path().as_os_str()));
        }
        let output = child::program(self.policy.squeue(), arguments, &variables, SQUEUE_TIMEOUT)?;
        if output.code == Some(0) {
            Ok(output.text)
        } else {
            Err(output.describe("squeue"))
        }
    }
}
