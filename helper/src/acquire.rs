//! `helper acquire`: finds the caller's step, decides, takes the leases, and holds them.

use crate::broker::{Broker, Owner};
use crate::cli::Claims;
use crate::node::{self, engines};
use crate::privilege::{self, FIND_ENGINES, OPEN_EVENTS, SET_PERSISTENCE};
use crate::slurm::Slurm;
use crate::step::Step;
use crate::{Result, audit, because, cgroup, gpus, ledger, process, sys};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use slurm_nsys_job::request::Request;
use slurm_nsys_policy::decision::{Decision, Grant, Selected, Subject, decide};
use slurm_nsys_policy::file::{self, Policy};
use slurm_nsys_protocol::fields::Writer;
use slurm_nsys_protocol::lease::{self, Entry, Fact, Who};
use slurm_nsys_protocol::reply::{self, Reply};
use slurm_nsys_protocol::resources::Resources;
use slurm_nsys_protocol::sample::ParanoidLevel;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

/// How often a holder looks whether its step lives and its time is not up, in milliseconds.
const CHECK_EVERY: u16 = 1000;

/// The leases of one task. They count for as long as `_lock` is open.
struct Holding {
    entry: Entry,
    /// Watched while perf is open: other jobs may run beside one that is suspended.
    freezer: Option<PathBuf>,
    broker: Option<Broker>,
    _lock: nix::fcntl::Flock<File>,
}

fn answer(socket: &UnixStream, reply: &Reply) {
    let mut out = Writer::default();
    reply.write(&mut out);
    sys::send(socket, &[&out.0, reply::END].concat(), None);
}

pub fn serve(caller: &Subject, claims: &Claims) -> Result {
    let socket = UnixStream::from(
        std::io::stdin()
            .as_fd()
            .try_clone_to_owned()
            .map_err(because("cannot use stdin"))?,
    );
    // A peer other than the caller would take the answer for root's word.
    let is_a_pair = socket.peer_addr().is_ok_and(|peer| peer.is_unnamed());
    is_a_pair
        .then_some(())
        .ok_or("stdin must be one end of a socket pair")?;
    let ready = crate::become_root()
        .and_then(|()| {
            privilege::keep_only(&[&[SET_PERSISTENCE, FIND_ENGINES], &OPEN_EVENTS[..]].concat())
        })
        .and_then(|()| process::detach());
    if let Err(error) = ready {
        audit::stranger(caller.uid, &error);
        answer(&socket, &Reply::failed(error.clone()));
        return Err(error);
    }

    let (step, who) = identify(caller, claims)
        .inspect_err(|error| answer(&socket, &Reply::failed(error.clone())))?;
    let (reply, mut holding) = grant(caller, claims, &step, &who).unwrap_or_else(|error| {
        audit::log("refusal", &who, "all", &error);
        (Reply::failed(error), None)
    });
    answer(&socket, &reply);
    if let Some(client) = holding
        .as_mut()
        .and_then(|holding| holding.broker.as_mut()?.client.take())
    {
        sys::send(&socket, &[0], Some(&client));
    }
    privilege::keep_only(&[SET_PERSISTENCE])?;
    // What killed helpers left behind. Whoever has the lock now will see to it otherwise.
    if node::needs_settling() && cgroup::leave().is_ok() {
        let _ = node::lock(Duration::ZERO).and_then(|mut node| ledger::settle(&mut node, false));
    }
    let Some(holding) = holding else {
        return Ok(());
    };
    if !matches!(
        holding.entry.fact,
        Fact::Holder {
            resources: Resources {
                persistence: true,
                ..
            },
            ..
        }
    ) {
        privilege::keep_only(&[])?;
    }
    hold(&socket, holding);
    // The runner waits for the socket to close, so its step ends with the node restored.
    ledger::settle(&mut node::lock(node::LOCK_PATIENCE)?, false)
}

/// Only a task's first call gets past this, so no caller can keep root busy, or keep the lock.
fn identify(caller: &Subject, claims: &Claims) -> Result<(Step, Who)> {
    let step =
        Step::of_caller(caller.uid).inspect_err(|error| audit::stranger(caller.uid, error))?;
    let (job, task, uid) = (step.record.job, claims.task, caller.uid);
    let mut who = Who {
        job,
        step: step.record.step.to_string(),
        task,
        uid,
        user: uid.to_string(),
    };
    step.claim(task)
        .inspect_err(|error| audit::log("refusal", &who, "all", error))?;
    if let Ok(Some(user)) = nix::unistd::User::from_uid(uid.into()) {
        who.user = user.name.chars().take(32).collect();
    }
    Ok((step, who))
}

fn read_policy() -> std::result::Result<Policy, file::Error> {
    file::read_installed()?.map_or(Ok(Policy::default()), |text| Policy::parse(&text))
}

/// The most that the recorded request can have a use for, and the node's level without any lease.
fn wanted(request: &Request, claims: &Claims) -> (Resources, Option<ParanoidLevel>) {
    // Another step's lease may be the only reason that the node suffices now. The level is read
    // on both sides of the entries, since that lease may end meanwhile.
    let mut levels = vec![ParanoidLevel::read()];
    let entries = lease::read().unwrap_or_default().0;
    levels.extend([ledger::earlier_level(&entries), ParanoidLevel::read()]);
    let has_gpus = !claims.gpus.is_empty();
    let own_level = levels.into_iter().flatten().max();
    let perf = request
        .sample
        .needs()
        .filter(|needed| own_level > Some(*needed));
    let wanted = Resources {
        persistence: has_gpus
            && (claims.persistence || entries.iter().any(ledger::is_about_persistence)),
        dcgm: has_gpus && claims.dcgm && request.gpu_metrics.is_some(),
        perf,
        job_perf: perf,
    };
    (wanted, own_level)
}

fn grant(
    caller: &Subject,
    claims: &Claims,
    step: &Step,
    who: &Who,
) -> Result<(Reply, Option<Holding>)> {
    let request = Request::parse(&step.record.options)
        .ok()
        .flatten()
        .ok_or("the step's --nsys options are not valid")?;
    let policy = read_policy()
        .map_err(|_| "the policy cannot be used (slurm-nsys policy check says why)")?;
    let slurm = Slurm {
        policy: &policy,
        step,
        answer: Default::default(),
    };
    let (wanted, own_level) = wanted(&request, claims);
    let Decision {
        selected,
        denied,
        max_ranks,
        mut grant,
        no_persistence,
        no_dcgm,
        no_perf,
    } = decide(&policy, caller, &slurm, wanted);
    let no_persistence = no_persistence.filter(|_| claims.persistence);
    let no_dcgm = no_dcgm.filter(|_| policy.has_dcgm());
    let mut reply = Reply {
        denied,
        max_ranks,
        no_persistence,
        no_dcgm,
        no_perf,
        ..Reply::default()
    };
    log_refusals(who, &selected, &reply, wanted.perf);

    if max_ranks.is_some_and(|most| claims.position >= most) {
        audit::log(
            "refusal",
            who,
            "profile",
            &format!("max_ranks ({})", rule_name(&selected)),
        );
        return Ok((reply, None));
    }
    let job_perf = grant
        .resources()
        .job_perf
        .filter(|level| Some(*level) < own_level);
    // It serves nobody until its socket is handed over, and dies if we return without a holding.
    let broker = job_perf.and_then(|level| start_broker(caller, step, who, level, &mut reply));
    grant.keep_only(Resources {
        job_perf: broker.as_ref().and(job_perf),
        ..grant.resources()
    });
    privilege::keep_only(&[SET_PERSISTENCE, FIND_ENGINES])?;
    if !grant.resources().dcgm {
        privilege::keep_only(&[SET_PERSISTENCE])?;
    }
    check_gpus(step, &policy, claims, who, &mut grant, &mut reply);
    let resources = grant.resources();
    if resources == Resources::default() {
        return Ok((reply, None));
    }
    let until = match (step.first_grant()?, grant.max_lease()) {
        (first, Some(most)) => Some(first + u64::from(most.0)),
        (_, None) => None,
    };
    if until.is_some_and(|until| until <= lease::now()) {
        return Ok((
            Reply {
                error: Some(used_up(who)),
                ..reply
            },
            None,
        ));
    }

    let freezer = resources
        .perf
        .and(cgroup::freezer(&step.record.cgroup.hierarchy));
    cgroup::leave()?;
    let entry = Entry {
        who: who.clone(),
        fact: Fact::Holder {
            resources,
            record: step.name.clone(),
            until,
        },
    };
    let mut node = node::lock(node::LOCK_PATIENCE)?;
    privilege::check_still_installed()?;
    let holding = Holding {
        _lock: node.hold(&entry)?,
        entry,
        freezer,
        broker,
    };
    reply.leases = resources.names();
    reply.job_perf = resources.job_perf;
    let broker = holding.broker.as_ref().map_or(String::new(), |broker| {
        format!(", broker with {}", broker.capability)
    });
    audit::log(
        "grant",
        who,
        &reply.leases.join(","),
        &(rule_name(&selected) + &broker),
    );
    let unseen = if gpus::are_kept_persistent(step, &claims.gpus) {
        &[]
    } else {
        &claims.gpus[..]
    };
    ledger::take(
        &mut node,
        &holding.entry,
        &grant,
        &policy,
        unseen,
        &mut reply,
    );
    if resources.persistence && reply.no_persistence.is_none() {
        gpus::note_persistent(step, who.task, &claims.gpus);
    }
    drop(node);
    if resources.dcgm {
        reply.no_dcgm = engines::describe_others(who).or(reply.no_dcgm);
    }
    Ok((reply, Some(holding)))
}

fn start_broker(
    caller: &Subject,
    step: &Step,
    who: &Who,
    level: ParanoidLevel,
    reply: &mut Reply,
) -> Option<Broker> {
    let owner = Owner {
        uid: caller.uid,
        gid: *caller.gids.last()?,
        step: step.record.cgroup.clone(),
    };
    let failed = |error: String| {
        audit::log("failure", who, "perf_job_level", &error);
        reply.no_perf = Some(error);
    };
    Broker::start(owner, level).map_err(failed).ok()
}

fn check_gpus(
    step: &Step,
    policy: &Policy,
    claims: &Claims,
    who: &Who,
    grant: &mut Grant,
    reply: &mut Reply,
) {
    let granted = grant.resources();
    if !granted.persistence && !granted.dcgm {
        return;
    }
    match gpus::check(step, policy, &claims.gpus) {
        Ok(dcgm) => grant.keep_only(Resources { dcgm, ..granted }),
        Err(error) => {
            audit::log(
                "refusal",
                who,
                &Resources {
                    perf: None,
                    job_perf: None,
                    ..granted
                }
                .names()
                .join(","),
                &error,
            );
            reply.no_persistence = reply
                .no_persistence
                .take()
                .or(claims.persistence.then(|| error.clone()));
            reply.no_dcgm = reply.no_dcgm.take().or(granted.dcgm.then_some(error));
            grant.keep_only(Resources {
                persistence: false,
                dcgm: false,
                ..granted
            });
        }
    }
}

fn used_up(who: &Who) -> String {
    let reason = "this job has used up the policy's max_lease";
    audit::log("refusal", who, "all", reason);
    reason.into()
}

fn rule_name(selected: &Selected) -> String {
    match selected {
        Selected::Rule(index) => format!("rule {}", index + 1),
        Selected::NoRule => "no rule matches".into(),
        Selected::Unresolved { rule, why } => format!("rule {}: {why}", rule + 1),
    }
}

fn log_refusals(who: &Who, selected: &Selected, reply: &Reply, perf: Option<ParanoidLevel>) {
    let denial = reply.denied.then(|| "allow is false".into());
    let refusals = [
        ("profile", &denial),
        ("persistenced", &reply.no_persistence),
        ("dcgm", &reply.no_dcgm),
        (perf.map_or("", ParanoidLevel::policy_key), &reply.no_perf),
    ];
    for (resource, reason) in refusals
        .into_iter()
        .filter_map(|(resource, reason)| Some((resource, reason.as_ref()?)))
    {
        audit::log(
            "refusal",
            who,
            resource,
            &format!("{reason} ({})", rule_name(selected)),
        );
    }
}

/// Returns when the runner lets go, root tells us to stop, or the leases have ended otherwise.
fn hold(socket: &UnixStream, holding: Holding) {
    let Ok(stop) = SignalFd::with_flags(&SigSet::from(Signal::SIGTERM), SfdFlags::SFD_CLOEXEC)
    else {
        return;
    };
    let mut fds = [socket.as_fd(), stop.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
    let is_valid = || {
        holding.entry.is_live_holder() && !holding.freezer.as_deref().is_some_and(cgroup::is_frozen)
    };
    while is_valid() && matches!(poll(&mut fds, CHECK_EVERY), Ok(0) | Err(nix::Error::EINTR)) {}
    if fds[0].any() != Some(true) {
        sys::send(socket, reply::EXPIRED, None);
    }
    if let Some(broker) = holding.broker {
        audit::log(
            "broker",
            &holding.entry.who,
            "perf_job_level",
            &broker.stop(),
        );
    }
}
