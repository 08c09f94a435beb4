//! Takes the leases of one task, and holds them until they end.

use super::authorize::Authorized;
use super::gpus;
use super::task::Task;
use crate::broker::Broker;
use crate::error::{Result, because};
use crate::ledger::{self, Lane};
use crate::node::{self, AtWork, LOCK_TIMEOUT, engines, retry};
use crate::{audit, cgroup, privilege, release, sys};
use nix::fcntl::Flock;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use slurm_nsys_policy::decision::Grant;
use slurm_nsys_policy::file::Policy;
use slurm_nsys_protocol::lease::{self, Entry, Fact};
use slurm_nsys_protocol::reply::{self, Reply};
use slurm_nsys_protocol::resources::Resources;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;

/// How often a holder checks that its step is alive and its time is not up.
const CHECK_INTERVAL_MS: u16 = 1000;

/// The leases of one task. They are valid for as long as `_lock` is held.
pub struct Holding {
    pub resources: Resources,
    entry: Entry,
    broker: Option<Broker>,
    _lock: Flock<File>,
}

impl Holding {
    /// Records the task as a holder, and changes the node. A change that fails is noted in `reply`.
    pub fn take(
        task: &Task,
        policy: &Policy,
        authorized: Authorized,
        broker: Option<Broker>,
        reply: &mut Reply,
    ) -> Result<Holding> {
        let Authorized { grant, until, rule } = authorized;
        let (resources, step) = (grant.resources(), &task.step);
        let hierarchy = &step.record.cgroup.hierarchy;
        let entry = Entry {
            who: task.who.clone(),
            fact: Fact::Holder {
                resources,
                record: step.name.clone(),
                until,
            },
        };

        // Other jobs may run on the node while this one is suspended.
        if grant.rests_on_exclusivity() {
            let cgroup = cgroup::own_directory(hierarchy)
                .ok_or("the helper cannot find the job's cgroup")?;
            symlink(cgroup, lease::suspension_link(&step.name, task.who.task))
                .map_err(because("cannot note the job's cgroup"))?;
        }
        // Inside the job's cgroup, the helper could be frozen while it holds a lock.
        cgroup::leave(hierarchy)?;
        let work = node::start_work(LOCK_TIMEOUT)?;
        let lock = work.hold(&entry, &step.file(&format!("holder-{}", task.who.task)))?;
        privilege::check_still_installed().inspect_err(|error| work.end_holder(&entry, error))?;
        reply.leases = resources.names();
        reply.job_perf = resources.job_perf;
        let detail = match &broker {
            Some(broker) => format!("{rule}, broker with {}", broker.capability),
            None => rule,
        };
        task.log("grant", &reply.leases.join(","), &detail);

        for lane in Lane::all_for(resources) {
            if let Err(error) = change(&work, lane, &entry, task, &grant, policy, &mut reply.notes)
            {
                task.log("failure", lane.name(), &error);
                *match lane {
                    Lane::Persistence => &mut reply.no_persistence,
                    Lane::Dcgm => &mut reply.no_dcgm,
                    Lane::Counters => &mut reply.no_counters,
                    Lane::Perf => &mut reply.no_perf,
                } = Some(error);
            }
        }
        drop(work);

        if resources.dcgm
            && let Some(others) = engines::describe_others(step, &task.who)
        {
            reply.no_dcgm = Some(others);
        }
        Ok(Holding {
            resources,
            entry,
            broker,
            _lock: lock,
        })
    }

    /// Returns the task's end of the broker's socket, the first time that it is called.
    pub fn take_broker_socket(&mut self) -> Option<OwnedFd> {
        self.broker.as_mut()?.client.take()
    }

    /// Blocks until the runner closes `socket`, root sends SIGTERM, or the leases become invalid.
    /// Then it ends the leases.
    pub fn hold_and_release(mut self, socket: &UnixStream) -> Result {
        self.hold(socket);
        if let Some(broker) = self.broker.take() {
            audit::log("broker", &self.entry.who, "perf_job_level", &broker.stop());
        }
        release::own(&self.entry, self.resources)
    }

    fn hold(&self, socket: &UnixStream) {
        let Ok(stop) = SignalFd::with_flags(&SigSet::from(Signal::SIGTERM), SfdFlags::SFD_CLOEXEC)
        else {
            return;
        };
        let mut fds = [socket.as_fd(), stop.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        while self.entry.is_live_holder() {
            match poll(&mut fds, CHECK_INTERVAL_MS) {
                Ok(0) | Err(nix::Error::EINTR) => _ = audit::flush(),
                _ => break,
            }
        }
        let runner_is_done = fds[0].any() == Some(true);
        if !runner_is_done {
            sys::send(socket, reply::EXPIRED, None);
        }
    }
}

/// Makes the granted change in one lane, under that lane's lock.
fn change(
    work: &AtWork,
    lane: Lane,
    holder: &Entry,
    task: &Task,
    grant: &Grant,
    policy: &Policy,
    notes: &mut Vec<String>,
) -> Result {
    let mut node = work.lock(lane, LOCK_TIMEOUT)?;

    let (step, uuids) = (&task.step, &task.claims.gpus[..]);
    let is_persistence = lane == Lane::Persistence;
    let unchecked_gpus = if is_persistence && gpus::are_kept_persistent(step, uuids) {
        &[]
    } else {
        uuids
    };
    ledger::take(
        &mut node,
        lane,
        holder,
        grant,
        policy,
        unchecked_gpus,
        notes,
    )?;
    if is_persistence {
        gpus::note_persistent(step, task.who.task, uuids);
    } else {
        // The change has just worked, so its undo is worth a try, even if an earlier one has failed.
        retry::forget_failures(lane);
    }
    Ok(())
}
