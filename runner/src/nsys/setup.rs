//! Chooses the nsys to run and its flags, and warns of what the job will not get.
//!
//! A check that can be made before the program starts belongs in [`warnings`].

use super::apptainer::Apptainer;
use super::perf::Broker;
use super::scratch::Scratch;
use super::session::Session;
use super::{image, metrics};
use crate::context::Task;
use crate::output::rank::{RankOutput, Scope};
use crate::output::scratch_place::ScratchPlace;
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_job::request::{Capture, Request};
use slurm_nsys_node::nsys::help::Help;
use slurm_nsys_node::nsys::plan::{self, BrokerObstacle, Node, Plan};
use slurm_nsys_node::nsys::{compat, install, julia, libcuda, mpi, secrets};
use slurm_nsys_policy::file::Policy;
use slurm_nsys_protocol::api::Api;
use slurm_nsys_protocol::sample::ParanoidLevel;
use std::env;
use std::path::Path;

const FIX_IN_CONTAINER: &str = "This task runs in a container, so nsys must be in the image or mounted into it: operators \
     find an enroot mounts.d file among the examples of slurm-nsys.";

/// Finds nsys, and makes its scratch directory.
pub fn create_session(
    task: &Task,
    request: &Request,
    policy: &Policy,
    output: &mut RankOutput,
) -> Result<Session, Notice> {
    let node = &task.spec.node;
    let chosen = install::choose(
        &request.install,
        &policy.installs,
        task.prepared.oldest_gpu,
        node,
    );
    let path = chosen.map_err(|mut notice| {
        if task.is_in_container() {
            notice.fix = format!("{} {FIX_IN_CONTAINER}", notice.fix)
                .trim_start()
                .into();
        }
        notice
    })?;
    let mut skipped = Vec::new();
    let site_scratch = policy.defaults.scratch.as_ref().map(|site| site.path());
    let scratch = Scratch::create(site_scratch, node, &mut skipped, |files| {
        if !task.is_in_container() {
            output.scratch_place =
                ScratchPlace::of(files.directory, task.spec.job, task.has_own_mounts);
        }
        task.write_recovery_record(request, output, Some(files));
    });
    output.warn_each(
        Scope::Node,
        skipped
            .into_iter()
            .map(|cause| Notice::new(Code::ScratchSkipped, cause, "")),
    );
    Ok(Session::new(path, scratch?))
}

/// Asks nsys what it can do, and sets the session's flags to as much of the request as is possible.
pub fn choose_flags(
    task: &Task,
    request: &Request,
    policy: &Policy,
    session: &mut Session,
    output: &mut RankOutput,
) -> Result<(), Notice> {
    let (node, reply) = (&task.spec.node, &task.prepared.reply);
    // The warning about its age is the best clue to an nsys that then turns out to be unusable.
    let help = session.probe(task);
    let wrong_age = compat::too_old(&session.version, node)
        .or_else(|| compat::too_new(&session.version, task.prepared.oldest_gpu, node));
    output.warn_each(Scope::Node, wrong_age);
    let help = help?;
    if request.capture == Capture::Manual {
        session.start_help = Help::parse(&session.ask_cached(&["start", "--help"], (), task)?);
    }

    let job_perf = reply
        .job_perf
        .map(|level| connect_broker(level, task, session));
    let facts = Node::probe(node, reply.no_perf.clone(), job_perf);
    let linked_mpi = || mpi::linked_by(task.program.path());
    let mut plan = plan::decide(
        request,
        &policy.defaults.trace,
        &help,
        &session.version,
        &facts,
        linked_mpi,
    );
    if let Some(wanted) = request.gpu_metrics {
        metrics::add(wanted, task, &help, session, &mut plan);
    }
    plan.granted.leases = reply.leases.clone();
    plan.unmet
        .extend(Apptainer::find(task.program.words()).and_then(|container| container.obstacle()));

    let unmet = [&task.notices.unmet[..], &plan.unmet].concat();
    if request.strict && !unmet.is_empty() {
        let lines: Vec<String> = unmet.iter().map(Notice::to_string).collect();
        return Err(Notice::new(Code::RequestUnmet, lines.join(" "), ""));
    }
    output.warn_each(Scope::Node, unmet);
    session.flags = plan.flags.clone();
    session.hides_importer = !request.extra.needs_report();
    session.preload();
    output.warn_each(Scope::Node, warnings(task, session, &plan));
    output.manifest.granted = Some(plan.granted);
    Ok(())
}

fn connect_broker(
    level: ParanoidLevel,
    task: &Task,
    session: &mut Session,
) -> Result<ParanoidLevel, BrokerObstacle> {
    let broker = Broker::new(level, task.lease.receive_broker())?;
    session.connect(broker).map_err(|error| BrokerObstacle {
        why: format!("scratch failed: {error}"),
        fix: "Free some room",
    })?;
    Ok(level)
}

/// Returns what the user should know although the request is met. These do not count for
/// `--nsys-strict`.
fn warnings(task: &Task, session: &Session, plan: &Plan) -> Vec<Notice> {
    let mut warnings = Vec::new();
    if plan.records_environment {
        warnings.extend(secrets::warning(env::vars_os()));
    }
    warnings.extend(mpi::launcher_warning(task.program.path()));
    let julia_project = julia::project_of(task.program.words());
    if plan.granted.traces(Api::CUDA) {
        warnings.extend(older_than_cuda(task, session, julia_project.as_deref()));
    }
    if let Some((manifest, release)) = julia_project.as_deref().and_then(julia::cuda_of) {
        warnings.extend(julia::clash(&manifest, &release));
    }
    warnings.extend(image::importer_warning(task, session));
    warnings
}

/// Compares nsys with the node's driver, and with any newer `libcuda` that the program brings
/// along.
fn older_than_cuda(task: &Task, session: &Session, julia_project: Option<&Path>) -> Option<Notice> {
    let (known, version) = (compat::newest_cuda(&session.path)?, &session.version);
    let driver = task
        .prepared
        .driver_cuda
        .and_then(|driver| compat::older_than_driver(known, version, driver, &task.spec.node));
    driver.or_else(|| libcuda::newer_than_nsys(known, version, julia_project))
}
