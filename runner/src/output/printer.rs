//! Prints a rank's notices, unless another rank prints the same.
//!
//! A thousand ranks should not print a thousand equal lines. So a rank reads the manifests of the
//! *first ranks*, which are the lowest profiled ranks of its step and of its node, and leaves out
//! the notices that those have recorded. Among the ranks of one node, a lock settles the rest. A
//! failure can come at any time and to any rank, so the first rank to have one claims its line.

use super::directory::ReportDirectory;
use slurm_nsys_job::manifest::{Manifest, Outcome};
use slurm_nsys_job::notice::Notice;
use slurm_nsys_node::lock::{NodeLock, try_lock};
use slurm_nsys_protocol::text::say;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};
use std::{mem, thread};

/// A rank that cannot print later waits this long for the manifests of the first ranks.
const FIRST_RANKS_TIMEOUT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Printer {
    /// This never includes the rank itself.
    first_ranks: Vec<u32>,
    is_first_on_node: bool,
    pending: Vec<Notice>,
    /// It has been decided whether this rank says where the reports go.
    has_considered_directory: bool,
    /// There is one lock for each printed line. While it is held, the node's other ranks skip that
    /// line.
    locks: Vec<NodeLock>,
}

impl Printer {
    pub fn new(rank: u32, first_of_step: u32, first_on_node: u32) -> Printer {
        let mut first_ranks = vec![first_of_step, first_on_node];
        first_ranks.retain(|first| *first != rank);
        first_ranks.dedup();
        Printer {
            first_ranks,
            is_first_on_node: first_on_node == rank,
            ..Printer::default()
        }
    }

    pub fn is_first_of_step(&self) -> bool {
        self.first_ranks.is_empty()
    }

    pub fn add_pending(&mut self, notice: Notice) {
        self.pending.push(notice);
    }

    pub fn print_if_ready(&mut self, own: &Manifest, directory: Option<&ReportDirectory>) {
        self.print_with(own, directory, false);
    }

    pub fn print(&mut self, own: &Manifest, directory: Option<&ReportDirectory>) {
        self.print_with(own, directory, true);
    }

    fn print_with(&mut self, own: &Manifest, directory: Option<&ReportDirectory>, may_wait: bool) {
        if self.has_considered_directory && self.pending.is_empty() {
            return;
        }
        let Some(directory) = directory else {
            // With no directory there are no manifests to compare.
            if self.is_first_on_node {
                self.print_at_once(own, None);
            }
            return self.pending.clear();
        };
        let deadline = Instant::now() + FIRST_RANKS_TIMEOUT;
        let first_ranks = loop {
            let found = self.manifests_after_start_up(own, directory);
            if found.len() == self.first_ranks.len() || Instant::now() > deadline {
                break found;
            }
            if !may_wait {
                return;
            }
            thread::sleep(POLL);
        };
        for notice in mem::take(&mut self.pending) {
            if !first_ranks
                .iter()
                .any(|first| has_notice(first, &notice, own))
            {
                self.print_once_on_node(own, &notice, &notice.to_string());
            }
        }

        let is_profiled =
            |rank: &Manifest| !matches!(rank.outcome, Outcome::Unprofiled | Outcome::Refused);
        if !self.has_considered_directory
            && self.is_first_on_node
            && is_profiled(own)
            && !first_ranks.iter().any(is_profiled)
        {
            // A node that cannot see the first rank's manifest probably has a directory of its own.
            let whose = if self.is_first_of_step() {
                String::new()
            } else {
                format!(" of {}", own.node)
            };
            say(&format!(
                "reports{whose} go to {}",
                directory.shown.display()
            ));
        }
        self.has_considered_directory = true;
    }

    /// Returns the manifests of those first ranks that have recorded all notices about their start.
    fn manifests_after_start_up(
        &self,
        own: &Manifest,
        directory: &ReportDirectory,
    ) -> Vec<Manifest> {
        let manifests = self
            .first_ranks
            .iter()
            .filter_map(|rank| directory.manifest_of(*rank, own));
        manifests
            .filter(|first| first.nsys.is_some() || first.outcome != Outcome::Running)
            .collect()
    }

    /// Waits a moment while a first rank is still at work and lacks one of the pending notices.
    pub fn await_same_notices(&self, own: &Manifest, directory: Option<&ReportDirectory>) {
        let may_yet_record = |rank: &u32| {
            let Some(first) = directory.and_then(|directory| directory.manifest_of(*rank, own))
            else {
                return false;
            };
            first.outcome == Outcome::Running
                && !self
                    .pending
                    .iter()
                    .all(|notice| has_notice(&first, notice, own))
        };
        let deadline = Instant::now() + FIRST_RANKS_TIMEOUT;
        while self.first_ranks.iter().any(may_yet_record) && Instant::now() < deadline {
            thread::sleep(POLL);
        }
    }

    /// Prints the pending notices without a look at the first ranks.
    pub fn print_at_once(&mut self, own: &Manifest, directory: Option<&ReportDirectory>) {
        for notice in mem::take(&mut self.pending) {
            self.print_once_in_step(own, directory, notice.code, &notice.to_string());
        }
    }

    /// Prints the line, unless any rank of the step has printed one with this key. Without a
    /// directory that takes the claim, that holds only among the ranks of this node.
    pub fn print_once_in_step(
        &mut self,
        own: &Manifest,
        directory: Option<&ReportDirectory>,
        key: impl Hash,
        line: &str,
    ) {
        if own.tasks == 1 {
            return say(line);
        }
        match directory.map(|directory| directory.claim_line(own, &digest(&key))) {
            Some(Ok(true)) => say(line),
            Some(Ok(false)) => {}
            _ => self.print_once_on_node(own, key, line),
        }
    }

    /// Prints the line, unless a rank of this node that still runs has printed one with this key.
    pub fn print_once_on_node(&mut self, own: &Manifest, key: impl Hash, line: &str) {
        let step = format!("{}.{}", own.job, own.step);
        self.locks
            .extend(say_once_on_node(&own.node, &step, key, line));
    }
}

/// Prints the line if this rank gets the lock for its key, and returns that lock.
pub fn say_once_on_node(node: &str, step: &str, key: impl Hash, line: &str) -> Option<NodeLock> {
    try_lock(node, step, &digest(&key)).inspect(|_| say(line))
}

fn digest(key: &impl Hash) -> String {
    let mut hash = DefaultHasher::new();
    key.hash(&mut hash);
    format!("{:x}", hash.finish())
}

/// The whole lines are compared, because the other rank may run a release that stores no codes.
fn has_notice(other: &Manifest, notice: &Notice, own: &Manifest) -> bool {
    other
        .warnings
        .contains(&notice.moved(&own.node, &other.node).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use slurm_nsys_job::notice::Code;

    #[test]
    fn a_notice_is_recognised_on_another_node_that_runs_an_earlier_release() {
        let rank = |node: &str| Manifest {
            node: node.into(),
            warnings: vec![format!("no samples on {node}. Ask.")],
            ..Manifest::default()
        };
        let is_known = |cause| {
            has_notice(
                &rank("n1"),
                &Notice::new(Code::SamplingReduced, cause, "Ask."),
                &rank("n2"),
            )
        };
        assert!(is_known("no samples on n2."));
        assert!(!is_known("fewer samples on n2."));
    }
}
