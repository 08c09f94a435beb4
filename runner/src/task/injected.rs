//! All that is added to the program's environment: by nsys, and by us for nsys's sake.

use super::apptainer::Apptainer;
use super::fuse::Fuse;
use super::job::Job;
use super::profiler::Profiler;
use super::record::Record;
use super::{environment, stand_in};
use slurm_nsys_job::injection;
use slurm_nsys_job::request::{Capture, Request};
use slurm_nsys_node::nsys::environment::Variables;
use slurm_nsys_protocol::api::Api;
use slurm_nsys_protocol::perf::preload::SETTINGS;
use std::ffi::OsString;
use std::path::PathBuf;
use std::{env, fs, io};

/// Without it, MPI tracing waits for every rank to take part, profiled or not.
const MPI_WITHOUT_COLLECTIVES: (&str, &str) = ("NSYS_MPI_STORE_TEAMS_PER_RANK", "1");
/// Without it, only a range whose name is a registered string opens a window.
const ANY_NVTX_RANGE: (&str, &str) = ("NSYS_NVTX_PROFILER_REGISTER_ONLY", "0");

/// The program's, from the one that the shim has `seen`.
pub fn environment(
    job: &Job,
    request: &Request,
    profiler: &mut Profiler,
    record: &Record,
    seen: Variables,
) -> io::Result<Vec<OsString>> {
    let mut seen = environment::without_our_preload(&profiler.environment, seen);
    let traces_mpi = record
        .manifest
        .granted
        .iter()
        .any(|granted| granted.trace.iter().any(|api| api == Api::MPI.name()));
    let defaults = [
        (traces_mpi, MPI_WITHOUT_COLLECTIVES),
        (matches!(request.capture, Capture::Nvtx(_)), ANY_NVTX_RANGE),
    ];
    for (_, (name, value)) in defaults.into_iter().filter(|(is_needed, _)| *is_needed) {
        if environment::get(&seen, name.as_ref()).is_none() {
            seen.push((name.into(), value.into()));
        }
    }
    let scratch = profiler.scratch.path().to_owned();
    let runner = profiler.runner_path()?;
    seen.retain(|(name, _)| name != stand_in::VARIABLE);
    seen.push((
        stand_in::VARIABLE.into(),
        stand_in::install(&scratch, &runner, &profiler.path)?.into(),
    ));

    let user: Variables = env::vars_os().collect();
    let mut changes = environment::injected(&user, &profiler.environment, &seen);
    profiler.fuse = Fuse::install(&scratch, &mut changes)?;
    let is_stray = |value: &&str| value.starts_with(SETTINGS);
    profiler.scratch.strays = changes
        .iter()
        .filter_map(|change| change.after.to_str())
        .filter(is_stray)
        .map(PathBuf::from)
        .collect();
    if let Some(container) =
        Apptainer::find(job.program.words()).filter(|container| container.obstacle().is_none())
    {
        let mounts = [&profiler.fuse.folders[..], &[scratch.clone(), runner]].concat();
        container.extend(&user, &mounts, &mut changes);
    }
    fs::write(scratch.join(injection::FILE), injection::encode(&changes))?;
    Ok(environment::for_program(&user, &changes))
}
