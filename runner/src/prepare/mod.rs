//! What must happen on the host before the runner starts: finds the task's GPUs, and asks the
//! helper for what the request needs. It runs as the user.
//!
//! stdin is a socket on which the plugin sends the handoff and gets it back. stdout is the
//! helper's end of the lease socket.

pub mod gpus;
mod helper;
mod visible;

use crate::sys;
use anyhow::{Context, Result};
use gpus::Gpu;
use slurm_nsys_policy::decision::{Resources, Subject, decide};
use slurm_nsys_policy::file::Policy;
use slurm_nsys_policy::gpu::{self, HOPPER, MAX_GPUS};
use slurm_nsys_policy::handoff::Handoff;
use slurm_nsys_policy::reply::Reply;
use slurm_nsys_policy::request::Request;
use slurm_nsys_policy::text::quote;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::{env, fs, io};

pub fn main() -> Result<()> {
    let mut plugin = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let helpers_end = io::stdout().as_fd().try_clone_to_owned()?;
    let null = fs::File::options().read(true).write(true).open("/dev/null")?;
    nix::unistd::dup2_stdin(&null).and(nix::unistd::dup2_stdout(&null))?;
    let mut bytes = Vec::new();
    plugin.read_to_end(&mut bytes).context("this program is started by Slurm")?;
    let mut handoff = Handoff::decode(&bytes);
    let lease = UnixStream::from(sys::adopt(handoff.lease_fd.context("no socket")?)?);
    let request = Request::parse(&handoff.options)?.context("no request")?;
    let policy = handoff.policy.as_deref().map(Policy::parse).transpose()?.unwrap_or_default();

    let gpus = find_gpus(&policy, &request, &mut handoff);
    let wanted = Resources {
        persistence: gpus.iter().any(|gpu| !gpu.persistent) && grants_persistence(&policy),
        dcgm: !handoff.metrics_gpus.is_empty() && gpus.iter().any(|gpu| gpu.capability < HOPPER),
        perf: request.sample.needs(),
        job_perf: request.sample.needs(),
    };
    let reply = match policy.rules.is_empty() {
        true => decide_alone(&policy, wanted, None)?,
        false => match helper::acquire(&handoff, wanted, helpers_end, &lease) {
            Reply { error: Some(error), denied, max_ranks, .. } => {
                let own = decide_alone(&policy, wanted, Some(error))?;
                Reply { denied: denied || own.denied, max_ranks: max_ranks.or(own.max_ranks), ..own }
            }
            reply => reply,
        },
    };
    explain(&reply, &mut handoff);
    handoff.lease_fd = handoff.lease_fd.filter(|_| !reply.leases.is_empty());
    handoff.reply = reply;
    Ok(plugin.write_all(&handoff.encode())?)
}

/// At a site that grants it to nobody, its lack is nobody's concern.
fn grants_persistence(policy: &Policy) -> bool {
    policy.rules.iter().any(|rule| rule.persistenced)
}

fn find_gpus(policy: &Policy, request: &Request, handoff: &mut Handoff) -> Vec<Gpu> {
    if !gpu::has_driver() || (request.gpu_metrics.is_none() && !grants_persistence(policy)) {
        return Vec::new();
    }
    let devices = env::var_os("CUDA_VISIBLE_DEVICES").map(|value| value.to_string_lossy().into_owned());
    let found = gpus::probe(policy).map(|all| visible::select(&all, devices.as_deref()));
    let obstacle = match &found {
        _ if gpu::driver_forbids_metrics() && !nix::unistd::geteuid().is_root() => Some(
            "its driver keeps them from users (RmProfilingAdminOnly). Ask your operators to load it with \
             NVreg_RestrictProfilingToAdminUsers=0."
                .into(),
        ),
        Err(error) => Some(format!("{error}. Tell your operators.")),
        Ok(gpus) if !gpus.is_empty() => None,
        Ok(_) => Some(match &devices {
            Some(value) => format!(
                "CUDA_VISIBLE_DEVICES={} names no GPU of this task. Ask Slurm for one with --gpus.",
                quote(value)
            ),
            None => "this task has no GPU. Ask Slurm for one with --gpus.".into(),
        }),
    };
    let gpus: Vec<Gpu> = found.into_iter().flatten().take(MAX_GPUS).collect();
    handoff.gpus = gpus.iter().map(|gpu| gpu.uuid.clone()).collect();
    match obstacle {
        _ if request.gpu_metrics.is_none() => {}
        Some(obstacle) => handoff.unmet.push(format!("no GPU metrics on {}: {obstacle}", handoff.node)),
        None => handoff.metrics_gpus = gpus.iter().map(|gpu| gpu.pci.clone()).collect(),
    }
    gpus
}

/// Without the helper nothing is granted, but `allow` and `max_ranks` hold as far as we can tell.
fn decide_alone(policy: &Policy, wanted: Resources, helpers_error: Option<String>) -> Result<Reply> {
    let decision = decide(policy, &Subject::caller()?, &Err("the helper did not ask".into()), wanted);
    let reason =
        |own: Option<String>| helpers_error.as_ref().map(|error| format!("the helper refused: {error}")).or(own);
    Ok(Reply {
        denied: decision.denied,
        max_ranks: decision.max_ranks,
        no_persistence: reason(decision.no_persistence).filter(|_| wanted.persistence),
        no_dcgm: reason(decision.no_dcgm).filter(|_| wanted.dcgm && policy.has_dcgm()),
        no_perf: reason(decision.no_perf),
        ..Reply::default()
    })
}

/// The runner explains the perf level, once it has seen what that allows.
fn explain(reply: &Reply, handoff: &mut Handoff) {
    let node = &handoff.node;
    let persistence = reply.no_persistence.iter().map(|reason| {
        format!("persistence mode is off on {node}, and {reason}. CUDA will start slowly. Ask your operators about persistenced.")
    });
    let dcgm = reply
        .no_dcgm
        .iter()
        .map(|reason| format!("GPU metrics may fail on {node}: {reason}. Ask your operators about dcgm_pause."));
    handoff.unmet.extend(persistence.chain(dcgm));
    handoff.notes.extend(reply.notes.iter().map(|note| format!("on {node}, {note}. Tell your operators.")));
}
