//! Finds the first rule of the policy that matches a user and a job.

use crate::file::{Policy, Rule};
use nix::unistd::{Group, User, getgid, getgroups, getuid};
use slurm_nsys_protocol::text::quote;

/// The user who asks, and the host on which they ask.
#[derive(Clone, Debug)]
pub struct Subject {
    pub uid: u32,
    /// The user's groups. [`Subject::caller`] puts the real gid last.
    pub gids: Vec<u32>,
    pub host: String,
}

impl Subject {
    /// Describes this process's user by its real ids and its groups, as the kernel reports them.
    pub fn caller() -> nix::Result<Subject> {
        Ok(Subject {
            uid: getuid().as_raw(),
            gids: getgroups()?
                .into_iter()
                .chain([getgid()])
                .map(|gid| gid.as_raw())
                .collect(),
            host: nix::unistd::gethostname()?.to_string_lossy().into(),
        })
    }
}

/// The facts about a job that only Slurm's controller knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobFacts {
    pub account: String,
    pub partition: String,
    /// Whether the job was given the whole node.
    pub exclusive: bool,
}

/// The look-ups that a decision may need. Names are resolved by the system, except in tests.
pub trait Facts {
    fn job(&self) -> Result<JobFacts, String>;

    /// Returns whether the task can reach GPUs that are not its job's alone.
    fn shares_gpus(&self) -> bool {
        false
    }

    fn uid_of(&self, name: &str) -> Option<u32> {
        Some(User::from_name(name).ok()??.uid.as_raw())
    }

    fn gid_of(&self, name: &str) -> Option<u32> {
        Some(Group::from_name(name).ok()??.gid.as_raw())
    }
}

impl Facts for Result<JobFacts, String> {
    fn job(&self) -> Result<JobFacts, String> {
        self.clone()
    }
}

/// The outcome of the search for a rule. Rules are counted from 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selected {
    Rule(usize),
    NoRule,
    /// It cannot be told whether this rule matches, so no later one is tried. `why` is meant for
    /// operators.
    Unresolved {
        rule: usize,
        why: String,
    },
}

pub fn select(policy: &Policy, subject: &Subject, facts: &impl Facts) -> Selected {
    for (index, rule) in policy.rules.iter().enumerate() {
        match matches(rule, subject, facts) {
            Ok(true) => return Selected::Rule(index),
            Ok(false) => {}
            Err(why) => return Selected::Unresolved { rule: index, why },
        }
    }
    Selected::NoRule
}

/// Resolves user or group names to ids. A name that is a number is taken as the id itself.
fn resolve(
    kind: &str,
    names: &[String],
    id_of: impl Fn(&str) -> Option<u32>,
) -> Result<Vec<u32>, String> {
    let id = |name: &String| {
        // -1 means "no id" to the kernel.
        let id = name
            .parse()
            .ok()
            .or_else(|| id_of(name))
            .filter(|id| *id != u32::MAX);
        id.ok_or_else(|| format!("the {kind} {} is unknown", quote(name)))
    };
    names.iter().map(id).collect()
}

impl Rule {
    /// Returns whether the rule's `nodes` include this host.
    pub fn covers(&self, host: &str) -> bool {
        let short = host.split('.').next().unwrap_or_default();
        self.nodes.as_ref().is_none_or(|list| {
            list.iter()
                .any(|nodes| nodes.matches(short) || nodes.matches(host))
        })
    }

    /// Resolves the rule's `users`. Returns `None` if it has no such selector.
    pub fn uids(&self, facts: &impl Facts) -> Option<Result<Vec<u32>, String>> {
        Some(resolve("user", self.users.as_ref()?, |name| {
            facts.uid_of(name)
        }))
    }

    /// Resolves the rule's `groups`. Returns `None` if it has no such selector.
    pub fn gids(&self, facts: &impl Facts) -> Option<Result<Vec<u32>, String>> {
        Some(resolve("group", self.groups.as_ref()?, |name| {
            facts.gid_of(name)
        }))
    }
}

/// Returns whether all of the rule's selectors match. One that does not match decides the answer,
/// even if another cannot be resolved.
fn matches(rule: &Rule, subject: &Subject, facts: &impl Facts) -> Result<bool, String> {
    let nodes = || Some(Ok(rule.covers(&subject.host)));
    let users = || Some(rule.uids(facts)?.map(|uids| uids.contains(&subject.uid)));
    let groups = || {
        let has_member = |gids: Vec<u32>| gids.iter().any(|gid| subject.gids.contains(gid));
        Some(rule.gids(facts)?.map(has_member))
    };
    let partitions = || {
        let names = rule.partitions.as_ref()?;
        Some(facts.job().map(|job| names.contains(&job.partition)))
    };
    let accounts = || {
        let names = rule.accounts.as_ref()?;
        // Slurm ignores the case of account names.
        let is_listed = |job: JobFacts| {
            names
                .iter()
                .any(|name| name.eq_ignore_ascii_case(&job.account))
        };
        Some(facts.job().map(is_listed))
    };
    // The selectors that need no look-up come first. One that the rule leaves out gives `None`.
    let selectors: [&dyn Fn() -> Option<Result<bool, String>>; 5] =
        [&nodes, &users, &groups, &partitions, &accounts];
    let mut verdict = Ok(true);
    for answer in selectors.iter().filter_map(|selector| selector()) {
        if answer == Ok(false) {
            return answer;
        }
        verdict = verdict.and(answer);
    }
    verdict
}
