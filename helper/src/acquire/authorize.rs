//! Asks the policy what a task may have, and narrows that grant to what the task can use.
//!
//! Nothing here changes the node. It all runs inside the job's cgroup, which the broker has to
//! inherit, and whose device filter decides which GPUs belong to the step.

use super::gpus;
use super::request::Request;
use super::slurm::Slurm;
use super::task::Task;
use crate::broker::{Broker, Owner};
use crate::cli::Claims;
use crate::error::Result;
use crate::ledger;
use crate::privilege::{self, FIND_ENGINES, SET_PERSISTENCE};
use slurm_nsys_policy::decision::{Grant, Selected, decide};
use slurm_nsys_policy::file::Policy;
use slurm_nsys_protocol::lease::{self, Entry};
use slurm_nsys_protocol::reply::Reply;
use slurm_nsys_protocol::resources::Resources;
use slurm_nsys_protocol::sample::ParanoidLevel;

/// A grant that is not empty and has passed every check.
pub struct Authorized {
    pub grant: Grant,
    /// The broker serves nobody until its socket is handed over, and is killed if this is dropped.
    pub broker: Option<Broker>,
    /// When the policy's `max_lease` runs out, in seconds since boot.
    pub until: Option<u64>,
    /// The rule that decided, as the audit log names it.
    pub rule: String,
}

/// Returns `None` if the task gets nothing. The reason for each refusal goes into `reply`.
pub fn authorize(
    task: &Task,
    request: &Request,
    policy: &Policy,
    reply: &mut Reply,
) -> Result<Option<Authorized>> {
    let (entries, node_level) = read_node();
    let wanted = wanted(request, task.claims, &entries, node_level);
    let decision = decide(policy, task.caller, &Slurm::new(policy, &task.step), wanted);
    let rule = rule_name(&decision.selected);
    reply.denied = decision.denied;
    reply.max_ranks = decision.max_ranks;
    reply.no_persistence = decision.no_persistence.filter(|_| task.claims.persistence);
    reply.no_dcgm = decision.no_dcgm.filter(|_| policy.has_dcgm());
    reply.no_perf = decision.no_perf;
    log_refusals(task, &rule, reply, wanted.perf);
    if reply
        .max_ranks
        .is_some_and(|most| task.claims.position >= most)
    {
        task.log("refusal", "profile", &format!("max_ranks ({rule})"));
        return Ok(None);
    }

    let mut grant = decision.grant;
    let broker = start_broker(task, node_level, &mut grant, reply);
    if grant.resources().dcgm {
        privilege::keep_only(&[SET_PERSISTENCE, FIND_ENGINES])?;
    } else {
        privilege::keep_only(&[SET_PERSISTENCE])?;
    }
    check_gpus(task, policy, &mut grant, reply);
    if grant.resources() == Resources::default() {
        return Ok(None);
    }

    let first_grant = task.step.first_grant()?;
    let until = grant
        .max_lease()
        .map(|most| first_grant + u64::from(most.0));
    if until.is_some_and(|until| until <= lease::now()) {
        let reason = "this job has used up the policy's max_lease";
        task.log("refusal", "all", reason);
        reply.error = Some(reason.into());
        return Ok(None);
    }
    Ok(Some(Authorized {
        grant,
        broker,
        until,
        rule,
    }))
}

/// Returns the node's lease entries, and the perf level that the node has without any lease.
///
/// The current level may suffice only because of another step's lease. That lease can end at any
/// moment, so the level is read both before and after the entries.
fn read_node() -> (Vec<Entry>, Option<ParanoidLevel>) {
    let before = ParanoidLevel::read();
    let entries = lease::read().unwrap_or_default().0;
    let level = before
        .max(ledger::earlier_level(&entries))
        .max(ParanoidLevel::read());
    (entries, level)
}

/// Returns the most that the request can make use of. The policy is asked for no more than this.
fn wanted(
    request: &Request,
    claims: &Claims,
    entries: &[Entry],
    node_level: Option<ParanoidLevel>,
) -> Resources {
    let has_gpus = !claims.gpus.is_empty();
    // The caller may have found persistence mode on only because another step holds a lease on it.
    let persistence = claims.persistence || entries.iter().any(ledger::is_about_persistence);
    let perf = request
        .sample
        .needs()
        .filter(|needed| node_level > Some(*needed));
    Resources {
        persistence: has_gpus && persistence,
        dcgm: has_gpus && claims.dcgm && request.gpu_metrics,
        perf,
        job_perf: perf,
    }
}

/// Starts the broker if it would give the task more than the node's level does. If no broker runs,
/// job-scoped perf is taken out of the grant.
fn start_broker(
    task: &Task,
    node_level: Option<ParanoidLevel>,
    grant: &mut Grant,
    reply: &mut Reply,
) -> Option<Broker> {
    let granted = grant.resources();
    if let Some(level) = granted.job_perf
        && Some(level) < node_level
        && let Some(&gid) = task.caller.gids.last()
    {
        let owner = Owner {
            uid: task.caller.uid,
            gid,
            step: task.step.record.cgroup.clone(),
        };
        match Broker::start(owner, level) {
            Ok(broker) => return Some(broker),
            Err(error) => {
                task.log("failure", "perf_job_level", &error);
                reply.no_perf = Some(error);
            }
        }
    }
    grant.keep_only(Resources {
        job_perf: None,
        ..granted
    });
    None
}

/// Takes persistence mode and DCGM out of the grant unless every claimed GPU is the step's. DCGM
/// also goes if the GPUs are new enough to share their counters.
fn check_gpus(task: &Task, policy: &Policy, grant: &mut Grant, reply: &mut Reply) {
    let granted = grant.resources();
    if !granted.persistence && !granted.dcgm {
        return;
    }
    match gpus::check(&task.step, policy, &task.claims.gpus) {
        Ok(dcgm) => grant.keep_only(Resources { dcgm, ..granted }),
        Err(error) => {
            let refused = Resources {
                perf: None,
                job_perf: None,
                ..granted
            };
            task.log("refusal", &refused.names().join(","), &error);
            if task.claims.persistence {
                reply.no_persistence.get_or_insert(error.clone());
            }
            if granted.dcgm {
                reply.no_dcgm.get_or_insert(error);
            }
            grant.keep_only(Resources {
                persistence: false,
                dcgm: false,
                ..granted
            });
        }
    }
}

fn rule_name(selected: &Selected) -> String {
    match selected {
        Selected::Rule(index) => format!("rule {}", index + 1),
        Selected::NoRule => "no rule matches".into(),
        Selected::Unresolved { rule, why } => format!("rule {}: {why}", rule + 1),
    }
}

fn log_refusals(task: &Task, rule: &str, reply: &Reply, perf: Option<ParanoidLevel>) {
    let denial = reply.denied.then(|| "allow is false".into());
    let refusals = [
        ("profile", &denial),
        ("persistenced", &reply.no_persistence),
        ("dcgm", &reply.no_dcgm),
        (perf.map_or("", ParanoidLevel::policy_key), &reply.no_perf),
    ];
    for (resource, reason) in refusals {
        if let Some(reason) = reason {
            task.log("refusal", resource, &format!("{reason} ({rule})"));
        }
    }
}
