//! Decides what a task is granted, from the policy, the facts about its job and what it asks for.
//! Nothing here changes the node.

mod select;
#[cfg(test)]
mod tests;

pub use select::{Facts, JobFacts, Selected, Subject, select};

use crate::file::{Policy, Rule, When};
use slurm_nsys_protocol::duration::Seconds;
use slurm_nsys_protocol::resources::Resources;
use slurm_nsys_protocol::sample::ParanoidLevel;

/// Permission to change the node. Only [`decide`] can create a non-empty one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    resources: Resources,
    /// The resources that only an exclusive job gets.
    if_exclusive: Resources,
    max_lease: Option<Seconds>,
}

impl Grant {
    pub fn resources(&self) -> Resources {
        self.resources
    }

    pub fn max_lease(&self) -> Option<Seconds> {
        self.max_lease
    }

    /// Returns whether any of it was granted only because the job has the whole node.
    pub fn rests_on_exclusivity(&self) -> bool {
        !self.resources.within(self.if_exclusive).is_empty()
    }

    /// Gives up the resources that are not `needed`. A grant can only shrink.
    pub fn keep_only(&mut self, needed: Resources) {
        self.resources = self.resources.within(needed);
    }
}

/// The outcome of [`decide`]. Each `no_*` field gives the reason for a refusal, as a clause that
/// quotes nothing from the policy and so may be shown to the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub selected: Selected,
    /// Whether the selected rule has `allow = false`.
    pub denied: bool,
    pub max_ranks: Option<u32>,
    pub grant: Grant,
    pub no_persistence: Option<String>,
    pub no_dcgm: Option<String>,
    pub no_counters: Option<String>,
    /// This is also set if a level is granted, but a higher one than the task wanted.
    pub no_perf: Option<String>,
}

/// Grants as much of `wanted` as the first matching rule allows. It asks `facts` about the job only
/// if the decision depends on the answer.
pub fn decide(
    policy: &Policy,
    subject: &Subject,
    facts: &impl Facts,
    wanted: Resources,
) -> Decision {
    let selected = select(policy, subject, facts);
    let nothing = Rule::default();
    let rule = if let Selected::Rule(index) = selected {
        &policy.rules[index]
    } else {
        &nothing
    };
    let denied = rule.allow == Some(false);
    let granting = if denied { &nothing } else { rule };
    let refusal = |what: &str| match &selected {
        Selected::Unresolved { .. } => {
            "a rule of the policy cannot be resolved, so it grants you nothing".into()
        }
        _ => format!("the policy does not let you {what}"),
    };
    let exclusive = |what: &str| match facts.job() {
        Ok(job) if job.exclusive => Ok(()),
        Ok(_) => Err(format!(
            "the policy lets you {what} only in a job with --exclusive"
        )),
        Err(error) => Err(format!(
            "Slurm did not say whether the job is exclusive: {error}"
        )),
    };

    let persistence = wanted.persistence.then(|| match granting.persistenced {
        true => Ok(()),
        false => Err(refusal("switch it on")),
    });
    let allows = |when, what| match when {
        When::Always => Ok(()),
        When::Exclusive => exclusive(what),
        When::Never => Err(refusal(what)),
    };
    let dcgm = wanted
        .dcgm
        .then(|| allows(granting.dcgm_pause, "pause DCGM"));
    let (for_counters, what) = match granting.gpu_counters {
        When::Always if facts.shares_gpus() => (
            When::Exclusive,
            "read the counters of GPUs that other jobs can use",
        ),
        when => (when, "read the counters"),
    };
    let counters = wanted.counters.then(|| allows(for_counters, what));
    let job_perf = wanted
        .job_perf
        .zip(granting.perf_job_level)
        .map(|(level, lowest)| level.max(lowest.level()));
    // Lowering the node's level opens perf to all of its users, so that is granted only where the
    // broker cannot give as much.
    let beats_job_scope = |level: &ParanoidLevel| job_perf.is_none_or(|in_job| *level < in_job);
    let node_perf = wanted
        .perf
        .zip(granting.perf_node_level)
        .map(|(level, lowest)| level.max(lowest.level()));
    let node_perf = node_perf
        .filter(beats_job_scope)
        .map(|level| exclusive("lower it").map(|()| level));
    let perf = node_perf.clone().and_then(Result::ok);
    let no_perf = wanted
        .perf
        .and_then(|level| match (perf.or(job_perf), node_perf) {
            (Some(best), _) if best <= level => None,
            (_, Some(Err(reason))) => Some(reason),
            (Some(best), _) => Some(format!("the policy lets you lower it only to {best}")),
            (None, _) => Some(refusal("lower it")),
        });

    let resources = Resources {
        persistence: persistence == Some(Ok(())),
        dcgm: dcgm == Some(Ok(())),
        counters: counters == Some(Ok(())),
        perf,
        job_perf: job_perf.filter(|_| perf.is_none()),
    };
    let if_exclusive = Resources {
        dcgm: granting.dcgm_pause == When::Exclusive,
        counters: for_counters == When::Exclusive,
        perf,
        ..Resources::default()
    };
    Decision {
        denied,
        max_ranks: rule.max_ranks,
        grant: Grant {
            resources,
            if_exclusive: if_exclusive.within(resources),
            max_lease: granting.max_lease,
        },
        no_persistence: persistence.and_then(Result::err),
        no_dcgm: dcgm.and_then(Result::err),
        no_counters: counters.and_then(Result::err),
        no_perf,
        selected,
    }
}
