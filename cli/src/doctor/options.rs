//! Checks the `--nsys-args` of the job in which the doctor runs.

use super::finding::{Check, Finding, State, Who};
use super::launcher::Launcher;

use slurm_nsys_job::injection::{REJECTED_FILE, SCRATCH_VARIABLE};
use slurm_nsys_job::notice::Notice;
use slurm_nsys_job::request::Request;
use slurm_nsys_node::nsys::help::Help;
use slurm_nsys_node::nsys::plan::{self, Node};
use slurm_nsys_node::nsys::rejected;
use slurm_nsys_node::slurm_conf::files;
use slurm_nsys_policy::file::Policy;
use slurm_nsys_protocol::options::{Opt, RawOptions};
use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Returns what the runner has found out, if the doctor is itself being profiled.
pub fn rejected_in_this_profile() -> Option<Vec<Notice>> {
    let path = Path::new(&env::var_os(SCRATCH_VARIABLE)?).join(REJECTED_FILE);
    serde_json::from_str(&files::read(&path).ok()?).ok()
}

/// Tries the flags that each step of the enclosing job would get. nsys checks them before it looks
/// for the program, so it is given one that does not exist.
pub fn rejected_of_inherited(
    launcher: &Launcher,
    nsys: &Path,
    help: &Help,
    policy: &Policy,
    node: &str,
) -> Option<Notice> {
    let mut options = RawOptions::new();
    for opt in Opt::ALL {
        if let Some(value) = env::var_os(opt.inherited_variable()) {
            options.set(opt, value.as_bytes());
        }
    }
    let request = Request::parse(&options).ok()??;
    // With another nsys or with metrics, a step's command line would not be the one tried here.
    if request.extra.0.is_empty() || options.has(Opt::Use) || options.has(Opt::GpuMetrics) {
        return None;
    }
    let facts = Node::probe(node, None, None);
    let plan = plan::decide(&request, &policy.defaults.trace, help, "", &facts, || None);
    let flags = plan.flags.iter().map(String::as_str);
    let arguments: Vec<&str> = ["profile"]
        .into_iter()
        .chain(flags)
        .chain(["/dev/null/none"])
        .collect();
    let output = launcher.complaint(nsys, &arguments)?;
    let (position, line) = rejected::named_in(&output, &request.extra.0)?;
    Some(rejected::notice(
        &request.extra.0[position..=position],
        line,
        node,
    ))
}

pub fn finding(rejected: &Notice) -> Finding {
    Check::NsysArguments.with_notice(State::Problem, Who::User, rejected.clone())
}
