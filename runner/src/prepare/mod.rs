//! The `prepare` program does what must happen on the host before the runner starts. It finds the
//! task's GPUs, and asks the helper for the leases that the request needs. It runs as the user.
//!
//! stdin is a socket on which the plugin sends a handoff and reads the answer. stdout is the
//! helper's end of the lease socket.

mod helper;
mod survey;

use crate::sys;
use anyhow::{Context, Result};
use slurm_nsys_job::handoff::{EarlyNotices, Handoff, Prepared, TaskSpec};
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_job::request::{Capture, Request};
use slurm_nsys_node::gpu::counters;
use slurm_nsys_node::gpu::notices::without_persistence;
use slurm_nsys_node::probe_cache::ProbeCache;
use slurm_nsys_policy::decision::{Subject, decide};
use slurm_nsys_policy::file::{Policy, When};
use slurm_nsys_protocol::counters::can_be_granted;
use slurm_nsys_protocol::gpu::HOPPER;
use slurm_nsys_protocol::options::Opt;
use slurm_nsys_protocol::reply::Reply;
use slurm_nsys_protocol::resources::Resources;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::fd::OwnedFd;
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
    let descriptors = &mut handoff.descriptors;
    let lease = UnixStream::from(sys::adopt(descriptors.lease.context("no socket")?)?);
    let cache = ProbeCache::new(descriptors.probe_cache.map(sys::adopt).transpose()?);

    handoff.prepared = prepare(
        &handoff.spec,
        &cache,
        helpers_end,
        &lease,
        &mut handoff.notices,
    )?;
    if handoff.prepared.reply.leases.is_empty() {
        descriptors.lease = None;
    }
    // The answer repeats the question, because the plugin of an earlier release keeps only the
    // answer.
    Ok(plugin.write_all(&handoff.encode())?)
}

fn prepare(
    spec: &TaskSpec,
    cache: &ProbeCache,
    helpers_end: OwnedFd,
    lease: &UnixStream,
    notices: &mut EarlyNotices,
) -> Result<Prepared> {
    let request = Request::parse(&spec.options)?.context("no request")?;
    let policy = spec
        .policy
        .as_deref()
        .map(Policy::parse)
        .transpose()?
        .unwrap_or_default();

    let survey = survey::run(&policy, &request, cache, spec, notices);
    let may_clash_with_dcgm =
        !survey.metrics_gpus.is_empty() && survey.gpus.iter().any(|gpu| gpu.capability < HOPPER);
    let has_nsys = request.capture != Capture::Never;
    let perf = request
        .sample
        .needs()
        .filter(|_| has_nsys || spec.options.has(Opt::Sample));
    // The counters may be open now only for another step's lease, so they are asked for anyway.
    let wants_counters = !survey.metrics_gpus.is_empty()
        && policy
            .rules
            .iter()
            .any(|rule| rule.gpu_counters != When::Never)
        && counters::need_a_grant()
        && can_be_granted();
    let are_closed = may_clash_with_dcgm && counters::are_closed();
    let wanted = Resources {
        persistence: survey.gpus.iter().any(|gpu| !gpu.persistent)
            && survey::grants_persistence(&policy),
        dcgm: may_clash_with_dcgm && (wants_counters || !are_closed),
        counters: wants_counters,
        perf,
        job_perf: perf.filter(|_| has_nsys),
    };
    let claims = [
        (wanted.persistence, "persistence"),
        (wanted.dcgm, "dcgm"),
        (wanted.counters, "counters"),
        (are_closed, "closed"),
        (survey.shares_gpus, "shared"),
        (!has_nsys, "no-nsys"),
    ];
    let claims: Vec<&str> = claims
        .into_iter()
        .filter_map(|(is_made, word)| is_made.then_some(word))
        .collect();
    let gpus: Vec<String> = survey.gpus.into_iter().map(|gpu| gpu.uuid).collect();

    let reply = if policy.rules.is_empty() {
        decide_alone(&policy, wanted, None)?
    } else {
        match helper::acquire(spec, &gpus, &claims, helpers_end, lease) {
            Ok(reply) => reply,
            Err(failure) => {
                let own = decide_alone(&policy, wanted, Some(failure.reason))?;
                Reply {
                    denied: failure.denied || own.denied,
                    max_ranks: failure.max_ranks.or(own.max_ranks),
                    ..own
                }
            }
        }
    };
    explain(&reply, &spec.node, notices);
    Ok(Prepared {
        reply,
        gpus,
        metrics_gpus: survey.metrics_gpus,
        oldest_gpu: survey.oldest,
        driver_cuda: survey.driver_cuda,
    })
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
    let reason = |own: Option<String>| helpers_error.clone().or(own);
    Ok(Reply {
        denied: decision.denied,
        max_ranks: decision.max_ranks,
        no_persistence: reason(decision.no_persistence).filter(|_| wanted.persistence),
        no_dcgm: reason(decision.no_dcgm).filter(|_| wanted.dcgm && policy.has_dcgm()),
        no_counters: reason(decision.no_counters).filter(|_| wanted.counters),
        no_perf: reason(decision.no_perf),
        ..Reply::default()
    })
}

/// Turns the helper's reply into notices. The runner explains the perf level and DCGM, once it has
/// seen what nsys can do.
fn explain(reply: &Reply, node: &str, notices: &mut EarlyNotices) {
    if let Some(reason) = &reply.no_persistence {
        notices.unmet.push(without_persistence(node, reason));
    }
    for note in &reply.notes {
        notices.notes.push(Notice::new(
            Code::HelperNote,
            format!("on {node}, {note}."),
            "Tell your operators.",
        ));
    }
}
