//! Builds the squeue command for a job's account, partition and exclusivity, and reads its answer.

use crate::decision::JobFacts;
use std::hash::{BuildHasher, RandomState};

/// From this release on, OverSubscribe is NO for ordinary jobs too, so Exclusive is read instead.
const SLURM_26_05: u32 = 0x1a_05_00;

/// One query about one job.
pub struct Question {
    /// The arguments for squeue.
    pub arguments: [String; 4],
    job: u32,
    /// A random marker that ends each line of the answer.
    end: String,
    /// The value that marks an exclusive job.
    whole_node: &'static str,
}

impl Question {
    /// Builds the query. `slurm` is the release as in Slurm's header, where 0x180b00 is 24.11.
    pub fn new(job: u32, slurm: u32) -> Question {
        let (field, whole_node) = if slurm < SLURM_26_05 {
            ("OverSubscribe", "NO")
        } else {
            ("Exclusive", "NODE")
        };
        let end = format!("|{:016x}", RandomState::new().hash_one(job));
        let format = format!("--Format=JobID:|,UserID:|,Partition:|,{field}:|,Account:{end}");
        let arguments = [
            "--noheader".into(),
            "--states=all".into(),
            format!("--jobs={job}"),
            format,
        ];
        Question {
            arguments,
            job,
            end,
            whole_node,
        }
    }

    /// Reads squeue's output. It fails unless the job is listed once and belongs to `uid`.
    pub fn read(&self, answer: &str, uid: u32) -> Result<JobFacts, String> {
        parse(answer, &self.end, self.job, uid, self.whole_node)
            .ok_or("squeue did not list the job exactly once".into())
    }
}

/// Picks the job's own line, since an array or a heterogeneous job has a line for each part.
///
/// Where accounts are not enforced, the account is any text that the user chose. So it comes last,
/// followed by an `end` marker that the user cannot guess.
fn parse(text: &str, end: &str, job: u32, uid: u32, whole_node: &str) -> Option<JobFacts> {
    let listing: String = text
        .split_inclusive('\n')
        .skip_while(|line| line.starts_with("squeue: "))
        .collect();
    let (start, end) = (format!("{job}|"), format!("{end}\n"));
    let lines = listing
        .split_inclusive(&end)
        .filter_map(|line| line.strip_prefix(&start)?.strip_suffix(&end));
    let [line] = lines.collect::<Vec<_>>()[..] else {
        return None;
    };
    let [owner, partition, sharing, account] = line.splitn(4, '|').collect::<Vec<_>>()[..] else {
        return None;
    };
    let facts = JobFacts {
        account: account.into(),
        partition: partition.into(),
        exclusive: sharing == whole_node,
    };
    (owner.parse() == Ok(uid)).then_some(facts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_jobs_own_line_counts_and_its_account_is_all_the_rest() {
        let parse = |text: &str| parse(text, "|e", 7, 5, "NO");
        let job =
            parse("squeue: warning\n7|5|gpu|OK|x|\n7|5|gpu|NO|admin|e\n17|5|big|NO|a|e\n").unwrap();
        assert_eq!(
            job,
            JobFacts {
                account: "x|\n7|5|gpu|NO|admin".into(),
                partition: "gpu".into(),
                exclusive: false
            }
        );
        for text in [
            "",
            "7|6|gpu|NO|a|e\n",
            "7|5|gpu|NO|a",
            "8|5|gpu|OK|x|\n7|5|gpu|NO|admin|e\n",
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
