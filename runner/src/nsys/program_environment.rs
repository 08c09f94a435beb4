//! Builds the program's environment: the user's own, with what nsys adds, and what we add for
//! nsys's sake.

use super::apptainer::Apptainer;
use super::injection_links::InjectionLinks;
use super::session::Session;
use super::{guard, julia_wrapper};
use crate::context::Task;
use crate::program::environment;
use slurm_nsys_job::injection;
use slurm_nsys_job::manifest::Manifest;
use slurm_nsys_job::request::{Capture, Request};
use slurm_nsys_node::nsys::environment::Variables;
use slurm_nsys_node::nsys::environment::get;
use slurm_nsys_protocol::api::Api;
use slurm_nsys_protocol::perf::preload::{NO_IMPORTER, SETTINGS};
use std::ffi::OsString;
use std::path::PathBuf;
use std::{env, fs, io};

/// Without this variable, MPI tracing waits for every rank to take part, profiled or not.
const MPI_WITHOUT_COLLECTIVES: (&str, &str) = ("NSYS_MPI_STORE_TEAMS_PER_RANK", "1");
/// Without this variable, only a range whose name is a registered string opens a window.
const ANY_NVTX_RANGE: (&str, &str) = ("NSYS_NVTX_PROFILER_REGISTER_ONLY", "0");

/// Returns the program's environment, given the one that the shim has `seen`. It also makes the
/// links and files in scratch to which that environment refers.
pub fn environment(
    task: &Task,
    request: &Request,
    session: &mut Session,
    manifest: &Manifest,
    seen: Variables,
) -> io::Result<Vec<OsString>> {
    let mut seen = environment::without_our_preload(&session.environment, seen);
    let defaults = [
        (manifest.traces(Api::MPI), MPI_WITHOUT_COLLECTIVES),
        (matches!(request.capture, Capture::Nvtx(_)), ANY_NVTX_RANGE),
    ];
    for (_, (name, value)) in defaults.into_iter().filter(|(is_needed, _)| *is_needed) {
        if get(&seen, name.as_ref()).is_none() {
            seen.push((name.into(), value.into()));
        }
    }
    let scratch = session.scratch.path().to_owned();
    let runner = session.runner_path()?;
    seen.retain(|(name, _)| name != julia_wrapper::VARIABLE);
    seen.push((
        julia_wrapper::VARIABLE.into(),
        julia_wrapper::install(&scratch, &runner, &session.path)?.into(),
    ));

    let user: Variables = env::vars_os().collect();
    let mut changes = environment::injected(&user, &session.environment, &seen);
    changes.retain(|change| change.name != NO_IMPORTER);
    let has_guard = guard::add_to_preloads(&mut changes);
    session.links = InjectionLinks::install(&scratch, &mut changes)?;
    let is_leftover = |value: &&str| value.starts_with(SETTINGS);
    session.scratch.leftovers = changes
        .iter()
        .filter_map(|change| change.after.to_str())
        .filter(is_leftover)
        .map(PathBuf::from)
        .collect();
    if has_guard {
        guard::write_settings(request, session, &mut changes)?;
    }
    if let Some(container) =
        Apptainer::find(task.program.words()).filter(|container| container.obstacle().is_none())
    {
        let mounts = [&session.links.directories[..], &[scratch.clone(), runner]].concat();
        container.extend(&user, &mounts, &mut changes);
    }
    fs::write(scratch.join(injection::FILE), injection::encode(&changes))?;
    Ok(environment::for_program(&user, &changes))
}
