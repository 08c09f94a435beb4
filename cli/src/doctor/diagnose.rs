//! Turns the probes' answers into findings. Nothing here touches the node.

use super::context::Context;
use super::examine::Facts;
use super::finding::{self, Check, Finding, State};
use super::grants::UserGrants;
use super::probe::Answer;
use super::report::Report;
use super::{gpus, installation, metrics, nsys, perf, plugin, policy_file, slurm};
use slurm_nsys_policy::file::{Policy, When};
use slurm_nsys_protocol::sample::Sample;
use slurm_nsys_protocol::text;

/// Returns what `judge` finds in a probe's answer. Without an answer, it returns one finding that
/// says why there is none.
fn given<T, F: IntoIterator<Item = Finding>>(
    check: Check,
    answer: &Answer<T>,
    judge: impl FnOnce(&T) -> F,
) -> Vec<Finding> {
    answer.as_ref().map_or_else(
        |why| vec![check.unanswered(why)],
        |facts| judge(facts).into_iter().collect(),
    )
}

/// Judges what the operators have set up: Slurm, the installation and the policy.
fn site_findings(context: &Context, facts: &Facts) -> Vec<Finding> {
    let needs_helper = context.needs_helper();
    let mut all = Vec::new();
    match &facts.conf {
        Ok(conf) => {
            all.extend(given(Check::PluginListed, &facts.plugin, |plugin| {
                plugin::findings(plugin, &facts.release, &context.prefix)
            }));
            all.extend(slurm::findings(
                conf,
                needs_helper,
                context.policy.defaults.scratch.is_some(),
            ));
        }
        Err(why) => all.push(slurm::without_conf(why)),
    }
    if facts.runs_jobs {
        all.extend(given(Check::Programs, &facts.installation, |found| {
            installation::findings(found, needs_helper)
        }));
        all.extend(needs_helper.then(|| installation::timer(&facts.timer)));
        // Leases are checked even if the policy grants nothing, since it may have granted something
        // a minute ago.
        let leases = given(Check::Leases, &facts.leases, |finding| [finding.clone()]);
        all.extend(
            leases
                .into_iter()
                .filter(|finding| needs_helper || finding.needs_attention()),
        );
    }
    all.extend(given(
        Check::PolicyFile,
        &facts.policy_warnings,
        |warnings| policy_file::findings(&context.policy_file, warnings),
    ));
    if !context.policy.rules.is_empty() {
        all.extend(given(Check::PolicyGrant, &facts.grants, |grants| {
            [grants.finding()]
        }));
    }
    all
}

/// Judges what a job of the caller would meet on this node.
fn job_findings(context: &Context, facts: &Facts, grants: &UserGrants) -> Vec<Finding> {
    let (node, nsys) = (context.caller.node.as_str(), facts.nsys.as_ref().ok());
    let gpus = facts.survey.as_ref().ok().and_then(gpus::Survey::gpus);
    let mut all = given(Check::NsysFound, &facts.nsys, |nsys| {
        nsys::findings(nsys, context, gpus, facts.runs_jobs)
    });
    if facts.runs_jobs {
        all.extend(given(Check::Scratch, &facts.scratch, |finding| {
            [finding.clone()]
        }));
    }
    let able = nsys
        .and_then(nsys::Nsys::widest_sample)
        .unwrap_or(Sample::System);
    all.push(
        perf::Perf {
            node,
            level: facts.level,
            able,
            grants,
        }
        .finding(facts.runs_jobs),
    );
    all.push(gpus::driver(&facts.survey, node, facts.runs_jobs));
    if let Some(gpus) = gpus {
        all.extend(gpus::visible(gpus, node));
        all.extend(gpus::persistence(
            gpus,
            grants,
            context.on_offer.persistenced,
            node,
        ));
    }
    // If NVML did not answer, the findings that do not need it are still worth showing.
    if gpus.is_some() || facts.survey.is_err() {
        let metrics = metrics::Metrics {
            node,
            restricts_counters: facts.restricts_counters,
            counters_node: facts
                .counters_node
                .as_ref()
                .filter(|_| context.on_offer.gpu_counters != When::Never),
            engines: &facts.engines,
            listing: nsys.and_then(|nsys| nsys.install()?.metrics.as_ref()),
            grants,
            stop_units: &context.policy.dcgm.stop_units,
            is_promised: context.on_offer.dcgm_pause != When::Never,
        };
        all.extend(gpus.map_or_else(|| metrics.for_unknown_gpus(), |gpus| metrics.findings(gpus)));
    }
    all.extend(given(Check::Julia, &facts.julia, Clone::clone));
    all.extend(given(Check::Sudo, &facts.sudo, Clone::clone));
    all
}

pub fn diagnose(context: &Context, facts: &Facts) -> Report {
    let (caller, mut findings) = (&context.caller, site_findings(context, facts));
    let mut grants = facts
        .grants
        .clone()
        .unwrap_or_else(|_| UserGrants::new(&Policy::default(), caller, None));
    let stops_helper =
        |finding: &Finding| [Check::Helper, Check::SlurmTracking].contains(&finding.id);
    grants.is_helper_broken = findings
        .iter()
        .any(|finding| finding.state == State::Problem && stops_helper(finding));
    findings.extend(job_findings(context, facts, &grants));
    finding::sort(&mut findings);
    Report {
        format_version: 1,
        node: text::clean(&caller.node, 255),
        compute_node: facts.runs_jobs,
        uid: caller.subject.uid,
        job: caller.job,
        state: findings.first().map_or(State::Ok, |worst| worst.state),
        findings,
    }
}
