//! `slurm-nsys policy explain` shows what the helper would decide for a job that the options
//! describe.

use crate::stdout;
use anyhow::{Context, Result};
use nix::unistd::{Group, User, getgrouplist, gethostname};
use slurm_nsys_policy::decision::{JobFacts, Selected, Subject, decide};
use slurm_nsys_policy::file::Policy;
use slurm_nsys_protocol::resources::Resources;
use slurm_nsys_protocol::sample::ParanoidLevel;
use slurm_nsys_protocol::text::quote;
use std::ffi::CString;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Job {
    /// The job's owner: a name or a uid
    #[arg(long)]
    user: String,
    /// A group to count besides the user's own; may be repeated
    #[arg(long)]
    group: Vec<String>,
    #[arg(long)]
    account: Option<String>,
    #[arg(long)]
    partition: Option<String>,
    /// [default: this host]
    #[arg(long)]
    node: Option<String>,
    /// The job has the whole node
    #[arg(long)]
    exclusive: bool,
}

fn subject(job: &Job) -> Result<Subject> {
    let user = match job.user.parse::<u32>() {
        Ok(uid) => User::from_uid(uid.into())?,
        Err(_) => User::from_name(&job.user)?,
    };
    let user =
        user.with_context(|| format!("there is no user {} on this host", quote(&job.user)))?;
    let mut gids: Vec<u32> = getgrouplist(&CString::new(user.name)?, user.gid)?
        .iter()
        .map(|gid| gid.as_raw())
        .collect();
    for name in &job.group {
        gids.push(
            Group::from_name(name)?
                .with_context(|| format!("there is no group {} on this host", quote(name)))?
                .gid
                .as_raw(),
        );
    }
    let host = job
        .node
        .clone()
        .unwrap_or(gethostname()?.to_string_lossy().into());
    Ok(Subject {
        uid: user.uid.as_raw(),
        gids,
        host,
    })
}

/// Prints the decision. The exit status is 1 if a rule cannot be resolved.
pub fn run(policy: &Policy, job: &Job) -> Result<ExitCode> {
    let given = |value: &Option<String>| value.clone().unwrap_or_default();
    let facts = JobFacts {
        account: given(&job.account),
        partition: given(&job.partition),
        exclusive: job.exclusive,
    };
    let (subject, facts, lowest) = (subject(job)?, Ok(facts), Some(ParanoidLevel(0)));
    // The two scopes of perf access are asked for separately, since a task gets only the one that
    // serves it better.
    let decision = decide(
        policy,
        &subject,
        &facts,
        Resources {
            persistence: true,
            dcgm: true,
            counters: true,
            perf: lowest,
            job_perf: None,
        },
    );
    let in_job = decide(
        policy,
        &subject,
        &facts,
        Resources {
            job_perf: lowest,
            ..Resources::default()
        },
    );
    let tried = match &decision.selected {
        Selected::Rule(index) => {
            stdout::line(&format!("Rule {} matches.", index + 1))?;
            &policy.rules[..*index]
        }
        Selected::NoRule => {
            stdout::line("No rule matches.")?;
            &policy.rules[..]
        }
        Selected::Unresolved { rule, why } => {
            stdout::line(&format!(
                "Rule {} cannot be resolved: {why}. No later rule is tried.",
                rule + 1
            ))?;
            &policy.rules[..*rule]
        }
    };
    let granted = decision.grant.resources();
    let answer = |refusal: &Option<String>| {
        refusal
            .as_ref()
            .map_or("yes".into(), |reason| format!("no: {reason}"))
    };
    stdout::line(&format!(
        "profiling        {}",
        if decision.denied {
            "no: allow is false"
        } else {
            "yes"
        }
    ))?;
    stdout::line(&format!(
        "max_ranks        {}",
        decision
            .max_ranks
            .map_or("no limit".into(), |most| most.to_string())
    ))?;
    stdout::line(&format!(
        "persistenced     {}",
        answer(&decision.no_persistence)
    ))?;
    stdout::line(&format!("dcgm_pause       {}", answer(&decision.no_dcgm)))?;
    stdout::line(&format!(
        "gpu_counters     {}",
        answer(&decision.no_counters)
    ))?;
    stdout::line(&format!(
        "perf_job_level   {}",
        in_job
            .grant
            .resources()
            .job_perf
            .map_or("no".into(), |level| format!("down to {level}"))
    ))?;
    stdout::line(&format!(
        "perf_node_level  {}",
        granted
            .perf
            .map_or(answer(&decision.no_perf), |level| format!(
                "down to {level}"
            ))
    ))?;
    stdout::line(&format!(
        "max_lease        {}",
        decision
            .grant
            .max_lease()
            .map_or("until the step ends".into(), |most| format!("{} s", most.0))
    ))?;
    if job.account.is_none() && tried.iter().any(|rule| rule.accounts.is_some()) {
        stdout::line("A rule that did not match selects by account: pass --account to try it.")?;
    }
    if job.partition.is_none() && tried.iter().any(|rule| rule.partitions.is_some()) {
        stdout::line(
            "A rule that did not match selects by partition: pass --partition to try it.",
        )?;
    }
    Ok(ExitCode::from(u8::from(matches!(
        decision.selected,
        Selected::Unresolved { .. }
    ))))
}
