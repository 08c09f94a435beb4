//! The pure function from the policy, the facts and the wishes of a step to what it is granted.

mod select;
#[cfg(test)]
mod tests;

pub use select::{Facts, JobFacts, Selected, Subject, select};

use crate::duration::Seconds;
use crate::file::{DcgmPause, Policy, Rule};
use crate::request::ParanoidLevel;

/// The changes to the node that a task has a use for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    pub persistence: bool,
    pub dcgm: bool,
    pub perf: Option<ParanoidLevel>,
}

impl Resources {
    pub fn names(&self) -> Vec<String> {
        let flags = [(self.persistence, "persistenced"), (self.dcgm, "dcgm")];
        let flags = flags.into_iter().filter(|(set, _)| *set).map(|(_, name)| name.into());
        flags.chain(self.perf.map(|level| format!("perf_node_level:{level}"))).collect()
    }
}

/// Leave to change the node. Only [`decide`] makes one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    resources: Resources,
    max_lease: Option<Seconds>,
}

impl Grant {
    pub fn resources(&self) -> Resources {
        self.resources
    }

    pub fn max_lease(&self) -> Option<Seconds> {
        self.max_lease
    }

    /// Gives up what turned out not to be needed.
    pub fn keep_only(&mut self, needed: Resources) {
        let own = self.resources;
        let perf = own.perf.filter(|_| needed.perf.is_some());
        self.resources =
            Resources { persistence: own.persistence && needed.persistence, dcgm: own.dcgm && needed.dcgm, perf };
    }
}

/// Each refusal is a clause that the user may read: it holds no text of the policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub selected: Selected,
    pub denied: bool,
    pub max_ranks: Option<u32>,
    pub grant: Grant,
    pub no_persistence: Option<String>,
    pub no_dcgm: Option<String>,
    /// Set beside a granted level too, if that is higher than the one wanted.
    pub no_perf: Option<String>,
}

/// Asks for the job's facts only if the answer depends on them.
pub fn decide(policy: &Policy, subject: &Subject, facts: &impl Facts, wanted: Resources) -> Decision {
    let selected = select(policy, subject, facts);
    let nothing = Rule::default();
    let rule = if let Selected::Rule(index) = selected { &policy.rules[index] } else { &nothing };
    let denied = rule.allow == Some(false);
    let granting = if denied { &nothing } else { rule };
    let refusal = |what: &str| match &selected {
        Selected::Unresolved { .. } => "a rule of the policy cannot be resolved, so it grants you nothing".into(),
        _ => format!("the policy does not let you {what}"),
    };
    let exclusive = |what: &str| match facts.job() {
        Ok(job) if job.exclusive => Ok(()),
        Ok(_) => Err(format!("the policy lets you {what} only in a job with --exclusive")),
        Err(error) => Err(format!("Slurm did not say whether the job is exclusive: {error}")),
    };

    let persistence = wanted.persistence.then(|| match granting.persistenced {
        true => Ok(()),
        false => Err(refusal("switch it on")),
    });
    let dcgm = wanted.dcgm.then(|| match granting.dcgm_pause {
        DcgmPause::Always => Ok(()),
        DcgmPause::Exclusive => exclusive("pause DCGM"),
        DcgmPause::Never => Err(refusal("pause DCGM")),
    });
    let perf = wanted.perf.map(|level| match granting.perf_node_level {
        Some(lowest) => exclusive("lower it").map(|()| level.max(lowest.level())),
        None => Err(refusal("lower it")),
    });
    let level = perf.clone().and_then(Result::ok);
    let too_high =
        level.filter(|_| level > wanted.perf).map(|level| format!("the policy lets you lower it only to {level}"));
    let resources = Resources { persistence: persistence == Some(Ok(())), dcgm: dcgm == Some(Ok(())), perf: level };
    Decision {
        denied,
        max_ranks: rule.max_ranks,
        grant: Grant { resources, max_lease: granting.max_lease },
        no_persistence: persistence.and_then(Result::err),
        no_dcgm: dcgm.and_then(Result::err),
        no_perf: perf.and_then(Result::err).or(too_high),
        selected,
    }
}
