//! Asks Slurm for a job's account, partition and exclusivity: once for a step and node.

use crate::step::Step;
use crate::{Result, because, child, node};
use slurm_nsys_policy::decision::{Facts, JobFacts};
use slurm_nsys_policy::fields::{Reader, Writer};
use slurm_nsys_policy::file::Policy;
use std::cell::OnceCell;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Write};
use std::time::Duration;

const LIMIT: Duration = Duration::from_secs(10);
/// From this release on, OverSubscribe is NO for ordinary jobs too.
const SLURM_26_05: u32 = 0x1a_05_00;

pub struct Slurm<'a> {
    pub policy: &'a Policy,
    pub step: &'a Step,
    pub answer: OnceCell<Result<JobFacts>>,
}

impl Facts for Slurm<'_> {
    fn job(&self) -> Result<JobFacts> {
        self.answer.get_or_init(|| self.shared_answer()).clone()
    }
}

impl Slurm<'_> {
    /// The first task asks, and leaves the answer or the failure for the others.
    fn shared_answer(&self) -> Result<JobFacts> {
        let file = File::options().read(true).append(true).create(true).open(self.step.file("facts"));
        let mut file = node::lock_file(file.map_err(because("cannot keep the answer"))?, 2 * LIMIT)?;
        let mut kept = Writer::default();
        file.read_to_end(&mut kept.0).map_err(because("cannot read the answer"))?;
        if kept.0.is_empty() {
            match self.ask() {
                Ok(job) => {
                    kept.text("partition", job.partition);
                    kept.text("account", job.account);
                    kept.text("exclusive", job.exclusive);
                }
                Err(error) => kept.text("error", error),
            }
            // Half an answer could name another account.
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
        job().ok_or_else(|| fields.one("error").unwrap_or("its answer is damaged".into()))
    }

    fn ask(&self) -> Result<JobFacts> {
        let record = &self.step.record;
        let (field, whole) = if record.slurm < SLURM_26_05 { ("OverSubscribe", "NO") } else { ("Exclusive", "NODE") };
        let end = format!("|{:016x}", RandomState::new().hash_one(record.job));
        let (jobs, format) = (
            format!("--jobs={}", record.job),
            format!("--Format=JobID:|,UserID:|,Partition:|,{field}:|,Account:{end}"),
        );
        let conf: Vec<_> = self.policy.slurm.conf.iter().map(|conf| ("SLURM_CONF", conf.path())).collect();
        let output =
            child::program(self.policy.squeue(), &["--noheader", "--states=all", &jobs, &format], &conf, LIMIT)?;
        if output.code != Some(0) {
            return Err(output.describe("squeue"));
        }
        parse(&output.text, &end, record.job, record.uid, whole)
            .ok_or("squeue did not list the job exactly once".into())
    }
}

/// An array or a heterogeneous job has a line for each part. Where accounts are not enforced the
/// account is the user's text, so it comes last, before an `end` that the user could not know.
fn parse(text: &str, end: &str, job: u32, uid: u32, whole_node: &str) -> Option<JobFacts> {
    let listing: String = text.split_inclusive('\n').skip_while(|line| line.starts_with("squeue: ")).collect();
    let (start, end) = (format!("{job}|"), format!("{end}\n"));
    let lines = listing.split_inclusive(&end).filter_map(|line| line.strip_prefix(&start)?.strip_suffix(&end));
    let [line] = lines.collect::<Vec<_>>()[..] else { return None };
    let [owner, partition, sharing, account] = line.splitn(4, '|').collect::<Vec<_>>()[..] else { return None };
    let facts = JobFacts { account: account.into(), partition: partition.into(), exclusive: sharing == whole_node };
    (owner.parse() == Ok(uid)).then_some(facts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_jobs_own_line_counts_and_its_account_is_all_the_rest() {
        let parse = |text: &str| parse(text, "|e", 7, 5, "NO");
        let job = parse("squeue: warning\n7|5|gpu|OK|x|\n7|5|gpu|NO|admin|e\n17|5|big|NO|a|e\n").unwrap();
        assert_eq!(job, JobFacts { account: "x|\n7|5|gpu|NO|admin".into(), partition: "gpu".into(), exclusive: false });
        for text in ["", "7|6|gpu|NO|a|e\n", "7|5|gpu|NO|a", "8|5|gpu|OK|x|\n7|5|gpu|NO|admin|e\n"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
