//! What must happen on the host before the runner starts: finds the task's GPUs, and asks the
//! helper for what the request needs. It runs as the user.
//!
//! stdin is a socket on which the plugin sends the handoff and gets it back. stdout is the
//! helper's end of the lease socket.

mod allocation;
mod counters;
pub mod gpus;
mod helper;
pub mod survey;
pub mod visible;

use crate::answers::Answers;
use crate::diagnosis::Diagnosis;
use crate::sys;
use anyhow::{Context, Result};
use slurm_nsys_policy::decision::{Resources, Subject, decide};
use slurm_nsys_policy::file::Policy;
use slurm_nsys_policy::gpu::HOPPER;
use slurm_nsys_policy::handoff::Handoff;
use slurm_nsys_policy::reply::Reply;
use slurm_nsys_policy::request::Request;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::{fs, io};

pub fn main() -> Result<()> {
    let mut plugin = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let helpers_end = io::stdout().as_fd().try_clone_to_owned()?;
    let null = fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/null")?;
    nix::unistd::dup2_stdin(&null).and(nix::unistd::dup2_stdout(&null))?;
    let mut bytes = Vec::new();
    plugin
        .read_to_end(&mut bytes)
        .context("this program is started by Slurm")?;
    let mut handoff = Handoff::decode(&bytes);
    let lease = UnixStream::from(sys::adopt(handoff.lease_fd.context("no socket")?)?);
    let answers = Answers::new(handoff.answers_fd.map(sys::adopt).transpose()?);
    let request = Request::parse(&handoff.options)?.context("no request")?;
    let policy = handoff
        .policy
        .as_deref()
        .map(Policy::parse)
        .transpose()?
        .unwrap_or_default();

    let gpus = survey::run(&policy, &request, &answers, &mut handoff);
    let may_clash_with_dcgm =
        !handoff.metrics_gpus.is_empty() && gpus.iter().any(|gpu| gpu.capability < HOPPER);
    let wanted = Resources {
        persistence: gpus.iter().any(|gpu| !gpu.persistent) && survey::grants_persistence(&policy),
        dcgm: may_clash_with_dcgm && !counters::are_closed(),
        perf: request.sample.needs(),
        job_perf: request.sample.needs(),
    };
    let reply = match policy.rules.is_empty() {
        true => decide_alone(&policy, wanted, None)?,
        false => match helper::acquire(&handoff, wanted, helpers_end, &lease) {
            Reply {
                error: Some(error),
                denied,
                max_ranks,
                ..
            } => {
                let own = decide_alone(&policy, wanted, Some(error))?;
                Reply {
                    denied: denied || own.denied,
                    max_ranks: max_ranks.or(own.max_ranks),
                    ..own
                }
            }
            reply => reply,
        },
    };
    explain(&reply, &mut handoff);
    handoff.lease_fd = handoff.lease_fd.filter(|_| !reply.leases.is_empty());
    handoff.reply = reply;
    Ok(plugin.write_all(&handoff.encode())?)
}

/// Without the helper nothing is granted, but `allow` and `max_ranks` hold as far as we can tell.
fn decide_alone(
    policy: &Policy,
    wanted: Resources,
    helpers_error: Option<String>,
) -> Result<Reply> {
    let decision = decide(
        policy,
        &Subject::caller()?,
        &Err("the helper did not ask".into()),
        wanted,
    );
    let reason = |own: Option<String>| helpers_error.as_deref().map(helper::reason).or(own);
    Ok(Reply {
        denied: decision.denied,
        max_ranks: decision.max_ranks,
        no_persistence: reason(decision.no_persistence).filter(|_| wanted.persistence),
        no_dcgm: reason(decision.no_dcgm).filter(|_| wanted.dcgm && policy.has_dcgm()),
        no_perf: reason(decision.no_perf),
        ..Reply::default()
    })
}

pub fn without_persistence(node: &str, reason: &str) -> Diagnosis {
    Diagnosis::new(
        format!("persistence mode is off on {node}, and {reason}. CUDA will start slowly."),
        "Ask your operators about persistenced.",
    )
}

pub fn without_dcgm_pause(node: &str, reason: &str) -> Diagnosis {
    Diagnosis::new(
        format!("GPU metrics may fail on {node}: {reason}."),
        "Ask your operators about dcgm_pause.",
    )
}

/// The runner explains the perf level and DCGM, once it has seen what nsys can do.
fn explain(reply: &Reply, handoff: &mut Handoff) {
    let node = &handoff.node;
    let persistence = reply
        .no_persistence
        .iter()
        .map(|reason| without_persistence(node, reason));
    handoff.unmet.extend(persistence.map(String::from));
    handoff.notes.extend(
        reply
            .notes
            .iter()
            .map(|note| format!("on {node}, {note}. Tell your operators.")),
    );
}
