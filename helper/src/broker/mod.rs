//! The perf broker is a confined child of the helper that opens perf events for one task.
//!
//! This file starts and stops it. In the child, [`confine`] drops privilege, [`serve`] answers
//! requests, and [`target`] checks the processes that they name.

mod confine;
mod serve;
mod target;

use crate::error::{Result, because};
use crate::sys;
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

const START_TIMEOUT: Duration = Duration::from_secs(10);
const END_TIMEOUT: Duration = Duration::from_millis(500);
const READY: &str = "ready ";

/// A running broker, which is killed when this is dropped.
pub struct Broker {
    pid: Pid,
    /// The broker writes one line to this socket when it starts, and one when it ends.
    control: UnixStream,
    /// The task's end of the broker's socket, until it is handed over.
    pub client: Option<OwnedFd>,
    /// The names of the capabilities that the broker kept, for the audit log.
    pub capability: String,
}

impl Broker {
    /// Forks and confines a broker. Call this inside the job's cgroup, so that the job pays for the
    /// work that it asks for.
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
            .next_line(START_TIMEOUT)
            .unwrap_or("it did not start".into());
        broker.capability = line
            .strip_prefix(READY)
            .ok_or_else(|| format!("the perf broker failed: {line}"))?
            .into();
        Ok(broker)
    }

    fn next_line(&self, timeout: Duration) -> Option<String> {
        self.control.set_read_timeout(Some(timeout)).ok()?;
        BufReader::with_capacity(1, (&self.control).take(300))
            .lines()
            .next()?
            .ok()
    }

    /// Ends the broker, and returns its summary for the audit log.
    pub fn stop(self) -> String {
        let _ = self.control.shutdown(Shutdown::Write);
        self.next_line(END_TIMEOUT)
            .unwrap_or("the broker was killed or stopped".into())
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        // The broker is never reaped, so its pid cannot have been reused. We do not wait for it to
        // die, because the job can freeze it.
        let _ = kill(self.pid, Signal::SIGKILL);
    }
}
