//! Finds the rule that decides.

use crate::file::{Policy, Rule};
use nix::unistd::{Group, User, getgid, getgroups, getuid};
use slurm_nsys_protocol::text::quote;

/// Who asks, and where.
#[derive(Clone, Debug)]
pub struct Subject {
    pub uid: u32,
    /// A caller's real gid comes last.
    pub gids: Vec<u32>,
    pub host: String,
}

impl Subject {
    /// By the kernel's word: the real ids, and the groups that this process has.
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

/// What only Slurm's controller knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobFacts {
    pub account: String,
    pub partition: String,
    /// The job was given the whole node.
    pub exclusive: bool,
}

/// What must be looked up. The names come from the system unless a test knows better.
pub trait Facts {
    fn job(&self) -> Result<JobFacts, String>;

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

/// Rules are counted from 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selected {
    Rule(usize),
    NoRule,
    /// That rule may or may not match, so no later one is tried. `why` is for operators.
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

/// The ids of a selector's names. A number stands for itself.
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
    /// Whether its `nodes` let it apply on this host.
    pub fn covers(&self, host: &str) -> bool {
        let short = host.split('.').next().unwrap_or_default();
        self.nodes.as_ref().is_none_or(|list| {
            list.iter()
                .any(|nodes| nodes.matches(short) || nodes.matches(host))
        })
    }

    pub fn uids(&self, facts: &impl Facts) -> Option<Result<Vec<u32>, String>> {
        Some(resolve("user", self.users.as_ref()?, |name| {
            facts.uid_of(name)
        }))
    }

    pub fn gids(&self, facts: &impl Facts) -> Option<Result<Vec<u32>, String>> {
        Some(resolve("group", self.groups.as_ref()?, |name| {
            facts.gid_of(name)
        }))
    }
}

/// One selector that fails settles it, even if another cannot be resolved. Cheap ones go first.
fn matches(rule: &Rule, subject: &Subject, facts: &impl Facts) -> Result<bool, String> {
    let selectors: [&dyn Fn() -> Option<Result<bool, String>>; 5] = [
        &|| Some(Ok(rule.covers(&subject.host))),
        &|| Some(rule.uids(facts)?.map(|uids| uids.contains(&subject.uid))),
        &|| {
            Some(
                rule.gids(facts)?
                    .map(|gids| gids.iter().any(|gid| subject.gids.contains(gid))),
            )
        },
        &|| {
            rule.partitions
                .as_ref()
                .map(|names| Ok(names.contains(&facts.job()?.partition)))
        },
        // Slurm folds the case of accounts.
        &|| {
            let names = rule.accounts.as_ref()?;
            Some(facts.job().map(|job| {
                names
                    .iter()
                    .any(|name| name.eq_ignore_ascii_case(&job.account))
            }))
        },
    ];
    let mut verdict = Ok(true);
    for answer in selectors.iter().filter_map(|selector| selector()) {
        if answer == Ok(false) {
            return answer;
        }
        verdict = verdict.and(answer);
    }
    verdict
}
