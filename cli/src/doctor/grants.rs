//! Works out what the policy grants the caller on this node.

use super::caller::Caller;
use super::finding::{Check, Finding, State, Who};
use super::probe::Answer;
use slurm_nsys_policy::decision::{Decision, JobFacts, Selected, decide, select};
use slurm_nsys_policy::file::{self, Policy, Rule, When};
use slurm_nsys_protocol::resources::Resources;
use slurm_nsys_protocol::sample::ParanoidLevel;

/// Returns a rule that grants the most that any rule grants on this host.
pub fn on_offer(policy: &Policy, host: &str) -> Rule {
    let rules = || {
        policy
            .rules
            .iter()
            .filter(|rule| rule.covers(host) && rule.allow != Some(false))
    };

    Rule {
        persistenced: rules().any(|rule| rule.persistenced),
        dcgm_pause: rules()
            .map(|rule| rule.dcgm_pause)
            .max()
            .unwrap_or_default(),
        gpu_counters: rules()
            .map(|rule| rule.gpu_counters)
            .max()
            .unwrap_or_default(),
        perf_job_level: rules()
            .filter_map(|rule| rule.perf_job_level)
            .min_by_key(|lowest| lowest.level()),
        perf_node_level: rules()
            .filter_map(|rule| rule.perf_node_level)
            .min_by_key(|lowest| lowest.level()),
        ..Rule::default()
    }
}

/// What the policy grants the caller. Root is not the one who will profile, so for root this is all
/// that any rule grants.
#[derive(Clone)]
pub struct UserGrants {
    caller: Caller,
    selected: Selected,
    /// A policy that has only the selected rule, without its selectors, so that no name is looked
    /// up again.
    policy: Policy,
    job: Option<Answer<JobFacts>>,
    /// It is not known which rule applies, because a rule selects by facts of the job that are not
    /// known.
    lacks_job_facts: bool,
    /// If the helper cannot act, nothing is granted, whatever the rule says.
    pub is_helper_broken: bool,
}

impl UserGrants {
    /// Selects the caller's rule. `job` is `None` outside a job.
    pub fn new(policy: &Policy, caller: &Caller, job: Option<Answer<JobFacts>>) -> UserGrants {
        let facts = job.clone().unwrap_or(Err("there is no job".into()));
        let selected = match caller.is_root {
            true => Selected::NoRule,
            false => select(policy, &caller.subject, &facts),
        };
        let rule = match selected {
            _ if caller.is_root => on_offer(policy, &caller.subject.host),
            Selected::Rule(index) => policy.rules[index].clone(),
            _ => Rule::default(),
        };
        // If a rule needs the job's facts and there are none, `select` hands back the error that it
        // got in their place.
        let lacks_job_facts = match (&selected, &facts) {
            (Selected::Unresolved { why, .. }, Err(error)) => why == error,
            _ => false,
        };
        let mut policy = Policy::default();
        policy.rules = vec![Rule {
            users: None,
            groups: None,
            accounts: None,
            partitions: None,
            nodes: None,
            ..rule
        }];
        UserGrants {
            caller: caller.clone(),
            selected,
            policy,
            job,
            lacks_job_facts,
            is_helper_broken: false,
        }
    }

    /// Returns what the helper would decide for this job. Outside a job, it assumes one that shares
    /// its node.
    pub fn decide(&self, wanted: Resources) -> Decision {
        self.decide_for(&self.job.clone().unwrap_or(any_job(false)), wanted)
    }

    pub fn decide_if_exclusive(&self, wanted: Resources) -> Decision {
        self.decide_for(&any_job(true), wanted)
    }

    fn decide_for(&self, job: &Answer<JobFacts>, wanted: Resources) -> Decision {
        let reason = match &self.selected {
            _ if self.is_helper_broken => "the helper cannot act",
            Selected::Unresolved { .. } => "it is not known which rule of the policy applies",
            _ => return decide(&self.policy, &self.caller.subject, job, wanted),
        };
        let nothing = decide(&Policy::default(), &self.caller.subject, job, wanted);
        let with_reason = |refusal: Option<String>| refusal.map(|_| reason.to_owned());
        Decision {
            no_persistence: with_reason(nothing.no_persistence),
            no_dcgm: with_reason(nothing.no_dcgm),
            no_counters: with_reason(nothing.no_counters),
            no_perf: with_reason(nothing.no_perf),
            ..nothing
        }
    }

    /// Returns what a task would ask of the helper if it needs the level `needed`, on a node whose
    /// level is `own`.
    pub fn request_for(needed: Option<ParanoidLevel>, own: Option<ParanoidLevel>) -> Resources {
        let perf = needed.filter(|needed| own > Some(*needed));
        Resources {
            perf,
            job_perf: perf,
            ..Resources::default()
        }
    }

    pub fn finding(&self) -> Finding {
        let (check, node, rule) = (Check::PolicyGrant, &self.caller.node, &self.policy.rules[0]);
        let job = match &self.job {
            Some(Ok(job)) => format!(" ({})", describe_job(job)),
            _ => String::new(),
        };
        match &self.selected {
            _ if self.caller.is_root => check.ok(format!(
                "the rules for {node} grant {}",
                describe_rule(rule)
            )),
            Selected::NoRule => check.ok(format!(
                "no rule matches{job}, so you profile without privilege"
            )),
            Selected::Rule(index) if rule.allow == Some(false) => check
                .is(
                    State::Problem,
                    format!(
                        "rule {} of the policy does not allow you to profile on {node}{job}.",
                        index + 1
                    ),
                )
                .fix(Who::Operator, "Ask your operators about allow."),
            Selected::Rule(index) => check.ok(format!(
                "rule {}{job} grants you {}",
                index + 1,
                describe_rule(rule)
            )),
            Selected::Unresolved { rule, .. } if self.lacks_job_facts && self.job.is_none() => {
                check
                    .is(
                        State::Note,
                        format!("rule {} goes by the job's account or partition", rule + 1),
                    )
                    .fix(Who::User, "Ask inside a job: srun slurm-nsys doctor")
            }
            Selected::Unresolved { why, .. } if self.lacks_job_facts => check.unanswered(why),
            Selected::Unresolved { rule, why } => check
                .is(
                    State::Problem,
                    format!(
                        "rule {} cannot be resolved, so you are granted nothing: {why}.",
                        rule + 1
                    ),
                )
                .fix(
                    Who::Operator,
                    format!("Correct that name in {}.", file::PATH),
                ),
        }
    }
}

fn any_job(exclusive: bool) -> Answer<JobFacts> {
    Ok(JobFacts {
        account: String::new(),
        partition: String::new(),
        exclusive,
    })
}

fn describe_job(job: &JobFacts) -> String {
    let has_account = !["", "(null)"].contains(&job.account.as_str());
    let account = if has_account {
        format!("account {}, ", job.account)
    } else {
        String::new()
    };
    format!(
        "{account}partition {}, {}",
        job.partition,
        if job.exclusive {
            "exclusive"
        } else {
            "not exclusive"
        }
    )
}

fn describe_rule(rule: &Rule) -> String {
    let named = |key: &str, when| match when {
        When::Never => None,
        When::Exclusive => Some(format!("{key} with --exclusive")),
        When::Always => Some(key.into()),
    };
    let grants = [
        rule.persistenced.then(|| "persistenced".into()),
        named("dcgm_pause", rule.dcgm_pause),
        named("gpu_counters", rule.gpu_counters),
        rule.perf_job_level
            .map(|lowest| format!("perf_job_level {}", lowest.level())),
        rule.perf_node_level
            .map(|lowest| format!("perf_node_level {} with --exclusive", lowest.level())),
    ];
    let mut words: Vec<String> = grants.into_iter().flatten().collect();
    words.extend(words.is_empty().then(|| "no privilege".into()));
    words.extend(rule.max_ranks.map(|most| format!("at most {most} ranks")));
    words.extend(
        rule.max_lease
            .map(|most| format!("leases of up to {} s", most.0)),
    );
    words.join(", ")
}
