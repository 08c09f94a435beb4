//! Keeps track of the work that is left from one step to the next, and decides what is done again.

use std::collections::{BTreeMap, BTreeSet};

/// A report is given up once so many tasks have died on it.
const MAX_DEATHS: usize = 2;

#[derive(Default)]
struct Pending {
    /// The tasks that have died on it.
    deaths: Vec<String>,
    /// The error that it has had on a node that is now resting.
    error: Option<String>,
}

/// What became of a piece of work that a task has claimed.
pub enum Fate {
    Done,
    Failed(String),
    Died,
}

pub struct Ledger {
    pending: BTreeMap<usize, Pending>,
    /// The nodes on which some work has succeeded, and those on which all has failed while others' did
    /// not. A node with no nsys or a full disk fails quickly, and would take most of the work again.
    working: BTreeSet<String>,
    pub resting: BTreeSet<String>,
}

/// A claim names its task as in `task 3 on n2`.
fn node_of(task: &str) -> String {
    task.rsplit(' ').next().unwrap_or_default().into()
}

impl Ledger {
    pub fn new(pending: Vec<usize>) -> Ledger {
        Ledger {
            pending: pending
                .into_iter()
                .map(|index| (index, Pending::default()))
                .collect(),
            working: BTreeSet::new(),
            resting: BTreeSet::new(),
        }
    }

    /// Lists the work that is left. That on which a task has died comes last, to hold up few others.
    pub fn order(&self) -> Vec<usize> {
        let mut order = Vec::from_iter(self.pending.keys().copied());
        order.sort_by_key(|index| self.pending[index].deaths.len());
        order
    }

    /// Enters the claims of a step, each with its item and its task. Returns the items that have now
    /// failed for good, with the reasons.
    pub fn close_step(
        &mut self,
        claims: Vec<(usize, String, Fate)>,
        is_last: bool,
    ) -> Vec<(usize, String)> {
        let done = claims
            .iter()
            .filter(|(.., fate)| matches!(fate, Fate::Done));
        self.working.extend(done.map(|(_, task, _)| node_of(task)));
        let mut failed = Vec::new();
        for (index, task, fate) in claims {
            let (mut own, node) = (
                self.pending.remove(&index).unwrap_or_default(),
                node_of(&task),
            );
            // The report is at fault if it has failed on two nodes, or on one that works.
            let is_at_fault =
                own.error.is_some() || self.working.is_empty() || self.working.contains(&node);
            match fate {
                Fate::Done => continue,
                Fate::Failed(error) if is_at_fault => {
                    failed.push((index, error));
                    continue;
                }
                Fate::Failed(error) => {
                    own.error = Some(error);
                    self.resting.insert(node);
                }
                Fate::Died => own.deaths.push(task),
            }
            self.pending.insert(index, own);
        }
        self.pending.retain(|index, own| {
            let is_given_up = is_last || own.deaths.len() >= MAX_DEATHS;
            if is_given_up {
                failed.push((
                    *index,
                    own.error.take().unwrap_or_else(|| given_up(&own.deaths)),
                ));
            }
            !is_given_up
        });
        failed
    }
}

fn given_up(deaths: &[String]) -> String {
    let what = match deaths {
        [] => "the steps ended before a task took it".into(),
        tasks => format!("{} ended while working on it", tasks.join(" and then ")),
    };
    format!("{what}. Run the command again, perhaps with more --mem-per-cpu or --time in --srun.")
}
