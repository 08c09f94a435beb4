//! Checks the `--nsys-args` of the job in which the doctor runs.

use super::context::Context;
use super::finding::{Check, Finding, State, Who};
use super::launcher::Launcher;
use super::probe::Answer;
use slurm_nsys_job::injection::{REJECTED_FILE, SCRATCH_VARIABLE};
use slurm_nsys_job::notice::Notice;
use slurm_nsys_job::request::{NsysChoice, Request};
use slurm_nsys_node::nsys::help::Help;
use slurm_nsys_node::nsys::plan::{self, Node};
use slurm_nsys_node::nsys::{install, rejected};
use slurm_nsys_node::slurm_conf::files;
use slurm_nsys_protocol::options::{Opt, RawOptions};
use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Returns a finding for each flag that nsys rejects, or one that says why they were not tried.
/// `nsys` and its `help` are those of a job without `--nsys-use`.
pub fn findings(context: &Context, launcher: &Launcher, nsys: &Path, help: &Help) -> Vec<Finding> {
    let rejected = rejected_in_this_profile().map_or_else(
        || rejected_of_inherited(context, launcher, nsys, help).map(Vec::from_iter),
        Ok,
    );
    let problem = |notice| Check::NsysArguments.with_notice(State::Problem, Who::User, notice);
    match rejected {
        Ok(notices) => notices.into_iter().map(problem).collect(),
        Err(why) => vec![Check::NsysArguments.unanswered(&why).fix(
            Who::User,
            "Run srun slurm-nsys doctor, whose step starts nsys with those flags.",
        )],
    }
}

/// Returns what the runner has found out, if the doctor is itself being profiled.
fn rejected_in_this_profile() -> Option<Vec<Notice>> {
    let path = Path::new(&env::var_os(SCRATCH_VARIABLE)?).join(REJECTED_FILE);
    serde_json::from_str(&files::read(&path).ok()?).ok()
}

/// Returns the request that each step of the enclosing job would get, without GPU metrics and their
/// flags. Those depend on the step's own GPUs and leases.
fn inherited_request() -> Option<Request> {
    let mut options = RawOptions::new();
    for opt in Opt::ALL {
        if let Some(value) = env::var_os(opt.inherited_variable()) {
            options.set(opt, value.as_bytes());
        }
    }
    let mut request = Request::parse(&options).ok()??;
    if request.gpu_metrics.take().is_some() {
        let flags = &mut request.extra.0;
        flags.retain(|flag| !flag.name.starts_with("--gpu-metrics"));
    }
    Some(request)
}

/// Tries the inherited flags. nsys checks them before it looks for the program, so it is given one
/// that does not exist.
fn rejected_of_inherited(
    context: &Context,
    launcher: &Launcher,
    usual_nsys: &Path,
    usual_help: &Help,
) -> Answer<Option<Notice>> {
    let Some(request) = inherited_request().filter(|request| !request.extra.0.is_empty()) else {
        return Ok(None);
    };
    let (policy, node) = (&context.policy, &context.caller.node);
    let own_help;
    let (nsys, help) = match &request.install {
        NsysChoice::FirstThatFits => (usual_nsys.into(), usual_help),
        chosen => {
            let nsys = install::choose(chosen, &policy.installs, None, node)
                .map_err(|notice| notice.cause.trim_end_matches('.').to_owned())?;
            own_help = Help::parse(&launcher.ask(&nsys, &["profile", "--help"])?);
            (nsys, &own_help)
        }
    };
    let facts = Node::probe(node, None, None);
    let plan = plan::decide(&request, &policy.defaults.trace, help, "", &facts, || None);
    let flags = plan.flags.iter().map(String::as_str);
    let arguments: Vec<&str> = ["profile"]
        .into_iter()
        .chain(flags)
        .chain(["/dev/null/none"])
        .collect();
    let output = launcher.complaint(&nsys, &arguments)?;
    let own = &request.extra.0;
    let named = rejected::named_in(&output, own);
    Ok(named.map(|(position, line)| rejected::notice(&own[position..=position], line, node)))
}
