//! Asks the policy what a task may have, and narrows that grant to what the task can use.
//!
//! Nothing here changes the node or the helper's privilege. It all runs inside the job's cgroup,
//! whose device filter decides which GPUs belong to the step.

use super::facts::LookUps;
use super::gpus;
use super::request::Request;
use super::task::Task;
use crate::cli::Claims;
use crate::error::Result;
use crate::{ledger, node};
use slurm_nsys_policy::decision::{Grant, Selected, decide};
use slurm_nsys_policy::file::Policy;
use slurm_nsys_protocol::gpu;
use slurm_nsys_protocol::lease::{self, Entry, Fact};
use slurm_nsys_protocol::reply::Reply;
use slurm_nsys_protocol::resources::Resources;
use slurm_nsys_protocol::sample::ParanoidLevel;

/// A grant that has passed every check.
pub struct Authorized {
    pub grant: Grant,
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
    let look_ups = LookUps { policy, task };
    let decision = decide(policy, task.caller, &look_ups, wanted);
    let rule = rule_name(&decision.selected);
    reply.denied = decision.denied;
    reply.max_ranks = decision.max_ranks;
    reply.no_persistence = decision.no_persistence.filter(|_| task.claims.persistence);
    reply.no_dcgm = decision.no_dcgm.filter(|_| policy.has_dcgm());
    reply.no_counters = decision.no_counters;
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
    check_counters(task, &mut grant, reply);
    check_gpus(task, policy, &mut grant, reply);
    // A broker is of use only if it gives more than the node's level does.
    let job_perf = grant
        .resources()
        .job_perf
        .filter(|level| Some(*level) < node_level);
    grant.keep_only(Resources {
        job_perf,
        ..grant.resources()
    });
    if grant.resources().is_empty() {
        return Ok(None);
    }

    let until = deadline(&look_ups, &grant)?;
    if until.is_some_and(|until| until <= lease::now()) {
        let reason = "this job has used up the policy's max_lease";
        task.log("refusal", "all", reason);
        reply.error = Some(reason.into());
        return Ok(None);
    }
    Ok(Some(Authorized { grant, until, rule }))
}

/// Returns when the job's `max_lease` runs out. If it seems to have done so, Slurm is asked whether
/// that was an earlier job with the same id.
fn deadline(look_ups: &LookUps, grant: &Grant) -> Result<Option<u64>> {
    let step = &look_ups.task.step;
    let after = |first_grant: u64| {
        grant
            .max_lease()
            .map(|most| first_grant + u64::from(most.0))
    };
    if after(step.first_grant()?).is_some_and(|until| until <= lease::now())
        && let Some(submitted) = look_ups.submit_time()
    {
        step.renew_grant_from_before(submitted);
    }
    step.first_grant().map(after)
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
    let covers_gpus = |entry: &Entry| match &entry.fact {
        Fact::UnitStarted { .. } => true,
        Fact::ModeSet { gpu, .. } => claims.gpus.contains(gpu),
        _ => false,
    };
    let persistence = claims.persistence || entries.iter().any(covers_gpus);
    let samples = !claims.no_nsys || request.names_sample;
    let perf = request
        .sample
        .needs()
        .filter(|needed| samples && node_level > Some(*needed));
    let has_metrics = has_gpus && request.gpu_metrics;
    Resources {
        persistence: has_gpus && persistence,
        dcgm: has_metrics && claims.dcgm,
        counters: has_metrics && claims.counters && gpu::driver_restricts_counters(),
        perf,
        job_perf: perf.filter(|_| !claims.no_nsys),
    }
}

/// Takes the counters out of the grant if the node is not ready to lease them. A pause that cannot
/// help without them goes too, because it would blank the node's monitoring for nothing.
fn check_counters(task: &Task, grant: &mut Grant, reply: &mut Reply) {
    let mut kept = grant.resources();
    if kept.counters
        && let Err(error) = node::counters(task.caller.uid)
    {
        task.log("refusal", "gpu_counters", &error);
        (kept.counters, reply.no_counters) = (false, Some(error));
    }
    if task.claims.closed && !kept.counters {
        (kept.dcgm, reply.no_dcgm) = (false, None);
    }
    grant.keep_only(kept);
}

/// Takes all that concerns GPUs out of the grant unless every claimed GPU is the step's. DCGM also
/// goes if the GPUs are new enough to share their counters.
fn check_gpus(task: &Task, policy: &Policy, grant: &mut Grant, reply: &mut Reply) {
    let granted = grant.resources();
    let for_gpus = Resources {
        perf: None,
        job_perf: None,
        ..granted
    };
    if for_gpus.is_empty() {
        return;
    }
    match gpus::check(&task.step, policy, &task.claims.gpus) {
        Ok(dcgm) => grant.keep_only(Resources { dcgm, ..granted }),
        Err(error) => {
            task.log("refusal", &for_gpus.names().join(","), &error);
            for (is_missed, reason) in [
                (task.claims.persistence, &mut reply.no_persistence),
                (granted.dcgm, &mut reply.no_dcgm),
                (granted.counters, &mut reply.no_counters),
            ] {
                if is_missed {
                    reason.get_or_insert(error.clone());
                }
            }
            grant.keep_only(Resources {
                perf: granted.perf,
                job_perf: granted.job_perf,
                ..Resources::default()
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
        ("gpu_counters", &reply.no_counters),
        (perf.map_or("", ParanoidLevel::policy_key), &reply.no_perf),
    ];
    for (resource, reason) in refusals {
        if let Some(reason) = reason {
            task.log("refusal", resource, &format!("{reason} ({rule})"));
        }
    }
}
