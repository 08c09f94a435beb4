//! `helper acquire`: identifies the calling task, decides what it gets, takes the leases, and holds
//! them until the task is done. [`serve`] lists these stages in order.

mod authorize;
mod facts;
mod gpus;
mod holding;
mod request;

mod task;

use crate::broker::{Broker, Owner};
use crate::cli::Claims;
use crate::error::{Result, because};
use crate::privilege::{self, FIND_ENGINES, LEAVE_ROOT, OPEN_EVENTS, SET_PERSISTENCE};
use crate::{audit, process, release, sys};
use authorize::authorize;
use holding::Holding;
use request::Request;
use slurm_nsys_policy::decision::{Grant, Subject};
use slurm_nsys_policy::file::{self, Policy};
use slurm_nsys_protocol::fields::Writer;
use slurm_nsys_protocol::reply::{self, Reply};
use slurm_nsys_protocol::resources::Resources;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use task::Task;

/// Serves one task. It returns when the task's leases have ended and been undone.
pub fn serve(caller: &Subject, claims: &Claims) -> Result {
    let socket = socket_on_stdin()?;
    let task = isolate_from_caller()
        .inspect_err(|error| audit::refuse_unknown_caller(caller.uid, error))
        .and_then(|()| Task::identify(caller, claims))
        .inspect_err(|error| send_reply(&socket, &Reply::failed(error.clone())))?;

    let (reply, mut holding) = grant(&task).unwrap_or_else(|error| {
        task.log("refusal", "all", &error);
        (Reply::failed(error), None)
    });
    send_reply(&socket, &reply);
    if let Some(broker) = holding.as_mut().and_then(Holding::take_broker_socket) {
        sys::send(&socket, &[0], Some(&broker));
    }

    privilege::keep_only(&[SET_PERSISTENCE])?;
    release::left_by_others(&task.step);

    let Some(holding) = holding else {
        return Ok(());
    };
    if !holding.resources.persistence {
        privilege::keep_only(&[])?;
    }
    // The runner waits for the socket to close, so the node is restored before its step ends.
    holding.hold_and_release(&socket)
}

fn socket_on_stdin() -> Result<UnixStream> {
    let stdin = std::io::stdin().as_fd().try_clone_to_owned();
    let socket = UnixStream::from(stdin.map_err(because("cannot use stdin"))?);
    // A socket that is connected to some service would let the caller send it messages as root.
    match socket.peer_addr() {
        Ok(peer) if peer.is_unnamed() => Ok(socket),
        _ => Err("stdin must be one end of a socket pair".into()),
    }
}

/// Continues as a root process that the caller cannot signal, with only the capabilities that a
/// grant could need.
fn isolate_from_caller() -> Result {
    process::become_root()?;
    privilege::keep_only(
        &[
            &[SET_PERSISTENCE, FIND_ENGINES, LEAVE_ROOT],
            &OPEN_EVENTS[..],
        ]
        .concat(),
    )?;
    process::detach()
}

/// Decides what the task gets, and makes those changes. There is no holding if it gets nothing.
fn grant(task: &Task) -> Result<(Reply, Option<Holding>)> {
    // 1. Decide.
    let request = Request::parse(&task.step.record.options)
        .ok_or("the step's --nsys options are not valid")?;
    // The reason is withheld, because it could quote a file that the caller may not read.
    let policy = read_policy()
        .map_err(|_| "the policy cannot be used (slurm-nsys policy check says why)")?;
    let mut reply = Reply::default();
    let Some(mut authorized) = authorize(task, &request, &policy, &mut reply)? else {
        return Ok((reply, None));
    };

    // 2. Hand the privilege for perf events to the broker, and drop what the grant does not need.
    let broker = start_broker(task, &mut authorized.grant, &mut reply);
    let granted = authorized.grant.resources();
    privilege::keep_only(if granted.dcgm {
        &[SET_PERSISTENCE, FIND_ENGINES]
    } else {
        &[SET_PERSISTENCE]
    })?;
    if granted.is_empty() {
        return Ok((reply, None));
    }

    // 3. Lock and change the node.
    let holding = Holding::take(task, &policy, authorized, broker, &mut reply)?;
    Ok((reply, Some(holding)))
}

/// Starts a broker if the grant has job-scoped perf, or takes that out of the grant if it cannot.
/// The broker serves nobody until its socket is handed over.
fn start_broker(task: &Task, grant: &mut Grant, reply: &mut Reply) -> Option<Broker> {
    let owner = Owner {
        uid: task.caller.uid,
        gid: *task.caller.gids.last()?,
        step: task.step.record.cgroup.clone(),
    };
    Broker::start(owner, grant.resources().job_perf?)
        .map_err(|error| {
            task.log("failure", "perf_job_level", &error);
            reply.no_perf = Some(error);
            grant.keep_only(Resources {
                job_perf: None,
                ..grant.resources()
            });
        })
        .ok()
}

fn read_policy() -> std::result::Result<Policy, file::Error> {
    file::read_installed()?.map_or(Ok(Policy::default()), |text| Policy::parse(&text))
}

fn send_reply(socket: &UnixStream, reply: &Reply) {
    let mut out = Writer::default();
    reply.write(&mut out);
    sys::send(socket, &[&out.0, reply::END].concat(), None);
}
