//! The perf broker: a confined child that opens perf events for one task. This is the holder's
//! side.

mod confine;
mod serve;
mod target;

use crate::{Result, because, sys};
use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, setsockopt, socketpair, sockopt};
use nix::unistd::{Pid, getpid};
use slurm_nsys_protocol::sample::ParanoidLevel;
use std::io::{BufRead, BufReader, Read};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;
pub use target::Owner;

const START_PATIENCE: Duration = Duration::from_secs(10);
const END_PATIENCE: Duration = Duration::from_millis(500);
const READY: &str = "ready ";

/// Dropping it kills the broker.
pub struct Broker {
    pid: Pid,
    /// The broker says one line when it starts and one when it ends.
    control: UnixStream,
    /// The task's end of the broker's socket, until it is handed over.
    pub client: Option<OwnedFd>,
    pub capability: String,
}

impl Broker {
    /// Call it inside the job's cgroup, so that the job pays for the work that it asks for.
    pub fn start(owner: Owner, level: ParanoidLevel) -> Result<Broker> {
        let pair = socketpair(
            AddressFamily::Unix,
            SockType::SeqPacket,
            None,
            SockFlag::SOCK_CLOEXEC,
        );
        let (requests, client) = pair.map_err(because("cannot make a socket"))?;
        setsockopt(&requests, sockopt::PassCred, &true)
            .map_err(because("cannot set up a socket"))?;
        let (control, theirs) = UnixStream::pair().map_err(because("cannot make a socket"))?;
        let parent = getpid();
        let Some(pid) = sys::fork().map_err(because("cannot fork"))? else {
            let _ = std::panic::catch_unwind(move || {
                let last_line = match confine::confine(
                    parent,
                    [requests.as_raw_fd(), theirs.as_raw_fd()],
                    level,
                ) {
                    Ok(capability) => {
                        sys::send(&theirs, format!("{READY}{capability}\n").as_bytes(), None);
                        serve::serve(&requests, &theirs, &owner, level)
                    }
                    Err(error) => error,
                };
                sys::send(&theirs, format!("{last_line}\n").as_bytes(), None);
            });
            sys::exit_now(0);
        };
        drop((requests, theirs));
        let mut broker = Broker {
            pid,
            control,
            client: Some(client),
            capability: String::new(),
        };
        let line = broker
            .next_line(START_PATIENCE)
            .unwrap_or("it did not start".into());
        broker.capability = line
            .strip_prefix(READY)
            .ok_or_else(|| format!("the perf broker failed: {line}"))?
            .into();
        Ok(broker)
    }

    fn next_line(&self, patience: Duration) -> Option<String> {
        self.control.set_read_timeout(Some(patience)).ok()?;
        BufReader::with_capacity(1, (&self.control).take(300))
            .lines()
            .next()?
            .ok()
    }

    /// Tells what it did.
    pub fn stop(self) -> String {
        let _ = self.control.shutdown(Shutdown::Write);
        self.next_line(END_PATIENCE)
            .unwrap_or("the broker was killed or stopped".into())
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        // It is never reaped here, so the pid is still its own. Nor is it awaited: the job can
        // freeze it.
        let _ = kill(self.pid, Signal::SIGKILL);
    }
}
