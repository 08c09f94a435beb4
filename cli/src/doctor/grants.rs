//! The policy, and what it grants the caller here.

use super::caller::Caller;
use super::finding::{Check, Finding, State, Who};
use super::probe::Answer;
use slurm_nsys_policy::decision::{Decision, JobFacts, Selected, decide, select};
use slurm_nsys_policy::file::{self, DcgmPause, Policy, Rule};
use slurm_nsys_protocol::resources::Resources;
use slurm_nsys_protocol::sample::ParanoidLevel;

/// Stands for Slurm's answer outside a job.
const NO_JOB: &str = "there is no job";

/// `None` if there is no file.
pub fn read_policy() -> Result<Option<Policy>, file::Error> {
    file::read_installed()?
        .as_deref()
        .map(Policy::parse)
        .transpose()
}

pub fn file_findings(read: &Result<bool, String>, warnings: &[String]) -> Vec<Finding> {
    let (check, path) = (Check::PolicyFile, file::PATH);
    let warning = |text: &String| {
        check
            .is(State::Warning, format!("{path}: {text}."))
            .fix(Who::Operator, "Correct that.")
    };
    match read {
        Err(error) => vec![
            check
                .is(
                    State::Problem,
                    format!(
                        "{path} is ignored, and grants nothing: {}.",
                        error.trim_end_matches('.')
                    ),
                )
                .fix(
                    Who::Operator,
                    "Correct it, and try it with: slurm-nsys policy check",
                ),
        ],
        Ok(_) if !warnings.is_empty() => warnings.iter().map(warning).collect(),
        Ok(true) => vec![check.ok(format!("{path} is valid"))],
        Ok(false) => vec![check.ok(format!("there is no {path}, so nothing is granted"))],
    }
}

/// The most that any rule grants on this host.
pub fn on_offer(policy: &Policy, host: &str) -> Rule {
    let rules = || {
        policy
            .rules
            .iter()
            .filter(|rule| rule.covers(host) && rule.allow != Some(false))
    };
    let mut pauses = [DcgmPause::Always, DcgmPause::Exclusive].into_iter();
    Rule {
        persistenced: rules().any(|rule| rule.persistenced),
        dcgm_pause: pauses
            .find(|pause| rules().any(|rule| rule.dcgm_pause == *pause))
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

/// The rule that decides for the caller. Root is not who profiles, so for root it is all that is on
/// offer.
#[derive(Clone)]
pub struct Standing {
    caller: Caller,
    selected: Selected,
    /// With that rule alone, less its selectors, so that no name is looked up again.
    policy: Policy,
    job: Option<Answer<JobFacts>>,
    /// The helper cannot act, so nothing is granted whatever the rule says.
    pub is_void: bool,
}

impl Standing {
    /// `job` is `None` outside one.
    pub fn new(policy: &Policy, caller: &Caller, job: Option<Answer<JobFacts>>) -> Standing {
        let selected = match caller.is_root {
            true => Selected::NoRule,
            false => select(
                policy,
                &caller.subject,
                &job.clone().unwrap_or(Err(NO_JOB.into())),
            ),
        };
        let rule = match selected {
            _ if caller.is_root => on_offer(policy, &caller.subject.host),
            Selected::Rule(index) => policy.rules[index].clone(),
            _ => Rule::default(),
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
        Standing {
            caller: caller.clone(),
            selected,
            policy,
            job,
            is_void: false,
        }
    }

    /// The helper's decision for this job, or outside one for a job that shares its node.
    pub fn decide(&self, wanted: Resources) -> Decision {
        self.decide_for(&self.job.clone().unwrap_or(any_job(false)), wanted)
    }

    pub fn decide_if_exclusive(&self, wanted: Resources) -> Decision {
        self.decide_for(&any_job(true), wanted)
    }

    fn decide_for(&self, job: &Answer<JobFacts>, wanted: Resources) -> Decision {
        let excuse = match &self.selected {
            _ if self.is_void => "the helper cannot act",
            Selected::Unresolved { .. } => "it is not known which rule of the policy applies",
            _ => return decide(&self.policy, &self.caller.subject, job, wanted),
        };
        let nothing = decide(&Policy::default(), &self.caller.subject, job, wanted);
        let excused = |refusal: Option<String>| refusal.map(|_| excuse.to_owned());
        Decision {
            no_persistence: excused(nothing.no_persistence),
            no_dcgm: excused(nothing.no_dcgm),
            no_perf: excused(nothing.no_perf),
            ..nothing
        }
    }

    /// What the helper would be asked for a level, on a node that has another.
    pub fn wish_for(needed: Option<ParanoidLevel>, own: Option<ParanoidLevel>) -> Resources {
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
            Selected::Unresolved { rule, why } if why == NO_JOB => check
                .is(
                    State::Note,
                    format!("rule {} goes by the job's account or partition", rule + 1),
                )
                .fix(Who::User, "Ask inside a job: srun slurm-nsys doctor"),
            Selected::Unresolved { why, .. }
                if self
                    .job
                    .as_ref()
                    .is_some_and(|job| job.as_ref().err() == Some(why)) =>
            {
                check.unanswered(why)
            }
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
    let grants = [
        rule.persistenced.then(|| "persistenced".into()),
        (rule.dcgm_pause == DcgmPause::Always).then(|| "dcgm_pause".into()),
        (rule.dcgm_pause == DcgmPause::Exclusive).then(|| "dcgm_pause with --exclusive".into()),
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
