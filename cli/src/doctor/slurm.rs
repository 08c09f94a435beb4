//! Asks Slurm for its release and about the job, and checks the settings that matter to a profile.

use super::caller::Caller;
use super::context::Context;
use super::finding::{Check, Finding, State, Who};
use super::probe::Answer;
use slurm_nsys_node::paths::on_path;
use slurm_nsys_node::slurm_conf::{self, Conf};
use slurm_nsys_policy::decision::JobFacts;
use slurm_nsys_policy::file::Policy;
use slurm_nsys_policy::squeue::Question;
use std::env;
use std::fmt;
use std::path::PathBuf;
use std::process::Command;

/// UnkillableStepTimeout should be at least this many seconds, since the sweeper may take 25 s of
/// it.
const MIN_UNKILLABLE_TIMEOUT: u32 = 60;

/// A Slurm release, encoded as in Slurm's header but without the patch level. For example, 0x180b00
/// is 24.11.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release(u32);

impl Release {
    pub fn from_number(number: u32) -> Release {
        Release(number & !0xff)
    }

    /// Parses a version line such as `slurm-wlm 24.11.5`.
    pub fn parse(text: &str) -> Option<Release> {
        let mut numbers = text
            .split_whitespace()
            .last()?
            .split('.')
            .map(str::parse::<u8>);
        Some(Release(u32::from_be_bytes([
            0,
            numbers.next()?.ok()?,
            numbers.next()?.ok()?,
            0,
        ])))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{:02}", self.0 >> 16, self.0 >> 8 & 0xff)
    }
}

/// Finds squeue. The doctor never runs srun, which would load every SPANK plugin.
fn squeue_path(context: &Context) -> Option<PathBuf> {
    let Context { caller, policy, .. } = context;
    // Root's PATH may have been chosen by a user, so it is searched only if the helper's squeue is
    // missing.
    let sites = Some(policy.squeue().to_owned()).filter(|path| path.exists());
    let own = on_path("squeue").filter(|path| caller.may_use(path).is_ok());
    if caller.is_root || policy.slurm.squeue.is_some() {
        sites.or(own)
    } else {
        own.or(sites)
    }
}

fn squeue(context: &Context) -> Answer<Command> {
    let mut command = context
        .caller
        .command(&squeue_path(context).ok_or("squeue was not found")?)?;
    command.envs(named_conf(&context.caller, &context.policy).map(|path| ("SLURM_CONF", path)));
    Ok(command)
}

pub fn conf(context: &Context) -> Answer<Conf> {
    slurm_conf::find(
        named_conf(&context.caller, &context.policy),
        squeue_path(context).as_deref(),
    )
}

pub fn release(context: &Context) -> Answer<Release> {
    Ok(
        Release::parse(&context.clock.ask(squeue(context)?.arg("--version"))?)
            .ok_or("squeue did not tell its release")?,
    )
}

/// Asks Slurm about the job, with the same question that the helper asks.
pub fn job(context: &Context, id: u32, release: Release) -> Answer<JobFacts> {
    let question = Question::new(id, release.0);
    question.read(
        &context
            .clock
            .ask(squeue(context)?.args(&question.arguments))?,
        context.caller.subject.uid,
    )
}

pub fn without_conf(why: &str) -> Finding {
    Check::SlurmConfig
        .is(
            State::Unknown,
            format!("the plugin and Slurm's settings were not checked: {why}."),
        )
        .fix(
            Who::User,
            "Set SLURM_CONF to that file's path, or ask a node: srun slurm-nsys doctor",
        )
}

pub fn findings(conf: &Conf, needs_helper: bool, has_site_scratch: bool) -> Vec<Finding> {
    let mut findings = vec![tracking(conf, needs_helper)];
    let mut warn = |check: Check, evidence: &str, fix: &str| {
        findings.push(check.is(State::Warning, evidence).fix(Who::Operator, fix));
    };
    if conf.tracking() == "cgroup" && conf.cgroup.is_on("SignalChildrenProcesses") {
        warn(
            Check::SlurmSignals,
            "SignalChildrenProcesses is on, so Slurm's signals hit nsys itself, and a job that \
             gets one can lose its report.",
            &format!(
                "Remove it from {}.",
                conf.path.with_file_name("cgroup.conf").display()
            ),
        );
    }
    let timeout = conf
        .slurm
        .get("UnkillableStepTimeout")
        .and_then(|seconds| seconds.parse::<u32>().ok());
    if let Some(timeout @ 1..MIN_UNKILLABLE_TIMEOUT) = timeout {
        warn(
            Check::SlurmSignals,
            &format!(
                "UnkillableStepTimeout is {timeout} s. Saving the captures of a killed step can \
                 take 25 s of that, and Slurm drains the node when it is up."
            ),
            &format!(
                "Set it to {MIN_UNKILLABLE_TIMEOUT} or more in {}.",
                conf.path.display()
            ),
        );
    }
    let container = ["JobContainerType", "NamespaceType"]
        .iter()
        .filter_map(|key| conf.slurm.get(key))
        .find(|kind| kind.ends_with("tmpfs"));
    if let Some(kind) = container.filter(|_| !has_site_scratch) {
        warn(
            Check::SlurmTmpfs,
            &format!(
                "{kind} gives each job its own /tmp, so the raw capture of a killed step \
                 vanishes with the job."
            ),
            "Set the policy's scratch to a folder outside the job's private ones.",
        );
    }
    if conf.tracking() == "cgroup"
        && findings
            .iter()
            .all(|finding| finding.id != Check::SlurmSignals)
    {
        let wait = conf
            .slurm
            .get("KillWait")
            .and_then(|seconds| seconds.parse::<u32>().ok())
            .unwrap_or(30)
            .max(5);
        findings.push(Check::SlurmSignals.ok(format!(
            "signals spare nsys; a cancelled job has {wait} s for its reports"
        )));
    }
    findings
}

fn tracking(conf: &Conf, needs_helper: bool) -> Finding {
    let kind = conf.tracking();
    if kind == "cgroup" {
        return Check::SlurmTracking.ok("proctrack/cgroup");
    }
    let effects = [
        needs_helper.then_some("the helper refuses all that the policy grants"),
        // nsys has a session of its own, so it is not in the process group that proctrack/pgid
        // signals.
        Some(if kind == "pgid" {
            "nsys can outlive a killed step"
        } else {
            "Slurm's signals hit nsys itself"
        }),
    ];
    let effects = effects
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(", and ");
    Check::SlurmTracking
        .is(
            State::problem_if(needs_helper),
            format!("Slurm tracks jobs by proctrack/{kind}, so {effects}."),
        )
        .fix(
            Who::Operator,
            format!(
                "Set ProctrackType=proctrack/cgroup in {}.",
                conf.path.display()
            ),
        )
}

/// Returns the file that SLURM_CONF or the policy names. Root must be able to trust it, since it
/// says where Slurm's commands load their plugins from.
fn named_conf(caller: &Caller, policy: &Policy) -> Option<PathBuf> {
    let own = env::var_os("SLURM_CONF")
        .filter(|path| !path.is_empty())
        .and_then(|path| std::path::absolute(path).ok());
    let sites = policy.slurm.conf.as_ref().map(|conf| conf.path().into());
    own.into_iter()
        .chain(sites)
        .find_map(|path| caller.may_use(&path).ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use slurm_nsys_node::slurm_conf::Settings;

    #[test]
    fn each_harmful_setting_is_named_and_no_harmless_one() {
        let cases = [
            (
                "UnkillableStepTimeout=60",
                "SignalChildrenProcesses=no",
                true,
                "",
            ),
            (
                "ProctrackType=proctrack/linuxproc",
                "",
                true,
                "problem slurm.tracking",
            ),
            (
                "ProctrackType=proctrack/pgid",
                "",
                false,
                "warning slurm.tracking",
            ),
            (
                "",
                "SignalChildrenProcesses=Yes",
                false,
                "warning slurm.signals",
            ),
            (
                "UnkillableStepTimeout=59",
                "",
                false,
                "warning slurm.signals",
            ),
            (
                "JobContainerType=job_container/tmpfs",
                "",
                false,
                "warning slurm.tmpfs",
            ),
            (
                "NamespaceType=namespace/tmpfs",
                "",
                false,
                "warning slurm.tmpfs",
            ),
        ];
        for (slurm, cgroup, needs_helper, expected) in cases {
            let conf = Conf {
                slurm: Settings::of(slurm),
                cgroup: Settings::of(cgroup),
                ..Conf::default()
            };
            let mut findings = findings(&conf, needs_helper, false);
            findings.retain(Finding::needs_attention);
            let outline =
                |finding: &Finding| format!("{} {}", finding.state.name(), finding.id.id());
            assert_eq!(
                Vec::from_iter(findings.iter().map(outline)).join(", "),
                expected,
                "{slurm} {cgroup}"
            );
        }
    }
}
