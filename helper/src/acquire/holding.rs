//! Takes the leases of one task, and holds them until they end.

use super::authorize::Authorized;
use super::gpus;
use super::task::Task;
use crate::broker::Broker;
use crate::error::Result;
use crate::node::{self, engines};
use crate::{audit, cgroup, ledger, privilege, sys};
use nix::fcntl::Flock;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use slurm_nsys_policy::file::Policy;
use slurm_nsys_protocol::lease::{Entry, Fact};
use slurm_nsys_protocol::reply::{self, Reply};
use slurm_nsys_protocol::resources::Resources;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

/// How often a holder checks that its step is alive and its time is not up.
const CHECK_INTERVAL_MS: u16 = 1000;

/// The leases of one task. They are valid for as long as `_lock` is held.
pub struct Holding {
    pub resources: Resources,
    entry: Entry,
    /// The step's freezer state, which is watched while the node's perf level is lowered. The lease
    /// ends if the job is suspended, because other jobs may then run on the node.
    freezer: Option<PathBuf>,
    broker: Option<Broker>,
    _lock: Flock<File>,
}

impl Holding {
    /// Records the task as a holder, and changes the node. A change that fails is noted in `reply`.
    pub fn take(
        task: &Task,
        policy: &Policy,
        authorized: Authorized,
        reply: &mut Reply,
    ) -> Result<Holding> {
        let Authorized {
            grant,
            broker,
            until,
            rule,
        } = authorized;
        let (resources, step, uuids) = (grant.resources(), &task.step, &task.claims.gpus);
        let freezer = resources
            .perf
            .and(cgroup::freezer(&step.record.cgroup.hierarchy));
        let entry = Entry {
            who: task.who.clone(),
            fact: Fact::Holder {
                resources,
                record: step.name.clone(),
                until,
            },
        };

        // Inside the job's cgroup, the helper could be frozen while it holds the node's lock.
        cgroup::leave()?;
        let mut node = node::lock(node::LOCK_TIMEOUT)?;
        privilege::check_still_installed()?;
        let lock = node.hold(&entry)?;
        reply.leases = resources.names();
        reply.job_perf = resources.job_perf;
        let detail = match &broker {
            Some(broker) => format!("{rule}, broker with {}", broker.capability),
            None => rule,
        };
        task.log("grant", &reply.leases.join(","), &detail);

        let unchecked_gpus = if gpus::are_kept_persistent(step, uuids) {
            &[]
        } else {
            &uuids[..]
        };
        ledger::take(&mut node, &entry, &grant, policy, unchecked_gpus, reply);
        if resources.persistence && reply.no_persistence.is_none() {
            gpus::note_persistent(step, task.who.task, uuids);
        }
        drop(node);

        if resources.dcgm
            && let Some(others) = engines::describe_others(&task.who)
        {
            reply.no_dcgm = Some(others);
        }
        Ok(Holding {
            resources,
            entry,
            freezer,
            broker,
            _lock: lock,
        })
    }

    /// Returns the task's end of the broker's socket, the first time that it is called.
    pub fn take_broker_socket(&mut self) -> Option<OwnedFd> {
        self.broker.as_mut()?.client.take()
    }

    /// Blocks until the runner closes `socket`, root sends SIGTERM, or the leases become invalid.
    pub fn hold(self, socket: &UnixStream) {
        let Ok(stop) = SignalFd::with_flags(&SigSet::from(Signal::SIGTERM), SfdFlags::SFD_CLOEXEC)
        else {
            return;
        };
        let mut fds = [socket.as_fd(), stop.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        while self.is_valid() {
            match poll(&mut fds, CHECK_INTERVAL_MS) {
                Ok(0) | Err(nix::Error::EINTR) => {}
                _ => break,
            }
        }
        let runner_is_done = fds[0].any() == Some(true);
        if !runner_is_done {
            sys::send(socket, reply::EXPIRED, None);
        }
        if let Some(broker) = self.broker {
            audit::log("broker", &self.entry.who, "perf_job_level", &broker.stop());
        }
    }

    fn is_valid(&self) -> bool {
        self.entry.is_live_holder() && !self.freezer.as_deref().is_some_and(cgroup::is_frozen)
    }
}
