//! Asks Slurm for a job's account, partition and exclusivity. squeue runs at most once for each
//! step on a node, and only if the policy needs its answer.

use crate::child;
use crate::error::{Result, because};
use crate::lock::lock_file;
use crate::step::Step;
use slurm_nsys_policy::decision::{Facts, JobFacts};
use slurm_nsys_policy::file::Policy;
use slurm_nsys_policy::squeue::Question;
use slurm_nsys_protocol::fields::{Reader, Writer};
use std::cell::OnceCell;
use std::fs::File;
use std::io::{Read, Write};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Slurm<'a> {
    policy: &'a Policy,
    step: &'a Step,
    answer: OnceCell<Result<JobFacts>>,
}

impl Facts for Slurm<'_> {
    fn job(&self) -> Result<JobFacts> {
        self.answer.get_or_init(|| self.shared_answer()).clone()
    }
}

impl<'a> Slurm<'a> {
    pub fn new(policy: &'a Policy, step: &'a Step) -> Self {
        Slurm {
            policy,
            step,
            answer: OnceCell::new(),
        }
    }

    /// The first task's helper runs squeue, and stores the answer or the failure for the other
    /// tasks.
    fn shared_answer(&self) -> Result<JobFacts> {
        let file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(self.step.file("facts"));
        let mut file = lock_file(
            file.map_err(because("cannot keep the answer"))?,
            2 * TIMEOUT,
        )?;
        let mut kept = Writer::default();
        file.read_to_end(&mut kept.0)
            .map_err(because("cannot read the answer"))?;
        if kept.0.is_empty() {
            match self.ask() {
                Ok(job) => {
                    kept.text("partition", job.partition);
                    kept.text("account", job.account);
                    kept.text("exclusive", job.exclusive);
                }
                Err(error) => kept.text("error", error),
            }
            // A partly written answer could name another account, so it is discarded.
            let _ = file.write_all(&kept.0).or_else(|_| file.set_len(0));
        }
        let fields = Reader(&kept.0);
        let job = || {
            Some(JobFacts {
                account: fields.one("account")?,
                partition: fields.one("partition")?,
                exclusive: fields.one("exclusive")?,
            })
        };
        job().ok_or_else(|| {
            fields
                .one("error")
                .unwrap_or("its answer is damaged".into())
        })
    }

    fn ask(&self) -> Result<JobFacts> {
        let record = &self.step.record;
        let question = Question::new(record.job, record.slurm);
        let conf: Vec<_> = self
            .policy
            .slurm
            .conf
            .iter()
            .map(|conf| ("SLURM_CONF", conf.path()))
            .collect();
        let output = child::program(
            self.policy.squeue(),
            &question.arguments.each_ref().map(String::as_str),
            &conf,
            TIMEOUT,
        )?;
        if output.code != Some(0) {
            return Err(output.describe("squeue"));
        }
        question.read(&output.text, record.uid)
    }
}
