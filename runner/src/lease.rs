//! The runner's end of the socket that the helper watches.
//!
//! The helper holds the task's leases until this socket closes. If the runner dies, the kernel
//! closes it.

use crate::program::descriptors::open_descriptors;
use crate::sys;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{Pid, getpid};
use slurm_nsys_protocol::reply::EXPIRED;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// An undo that takes longer goes on after the task has ended.
const UNDO_TIMEOUT: Duration = Duration::from_secs(20);

/// How often a keeper looks whether its task has ended.
const KEEPER_POLL: Duration = Duration::from_millis(200);

/// There is no socket if the task holds no lease.
pub struct Lease(Option<UnixStream>);

impl Lease {
    pub fn new(socket: Option<OwnedFd>) -> Lease {
        Lease(socket.map(Into::into))
    }

    /// Receives the perf broker's socket, which the helper has sent after its reply.
    pub fn receive_broker(&self) -> io::Result<OwnedFd> {
        sys::receive_descriptor(self.0.as_ref().ok_or(io::ErrorKind::NotConnected)?)
    }

    /// Hands the socket to a background process, which keeps it for as long as this process lives.
    /// So the leases outlast an exec, and the program inherits neither a descriptor nor a child.
    pub fn hand_to_keeper(&mut self) -> io::Result<()> {
        let (Some(socket), task) = (self.0.take(), getpid()) else {
            return Ok(());
        };
        let Some(child) = sys::fork_single_threaded()? else {
            let keeper = sys::fork_single_threaded();
            if let Ok(None) = keeper {
                keep(&socket, task);
            }
            sys::exit_now(keeper.is_err().into());
        };
        match waitpid(child, None) {
            Ok(WaitStatus::Exited(_, 1)) => Err(io::Error::other("cannot fork")),
            _ => Ok(()),
        }
    }

    /// Tells the helper to undo its changes. A shutdown works even if a child of the task prolog
    /// has a copy of the socket.
    pub fn release(&self) {
        if let Some(socket) = &self.0 {
            let _ = socket.shutdown(Shutdown::Write);
        }
    }

    /// Releases the leases, and waits until the helper is done. Returns whether they had ended
    /// before that.
    pub fn await_undo(&mut self) -> bool {
        self.release();
        let mut message = Vec::new();
        if let Some(mut socket) = self.0.take() {
            let _ = socket
                .set_read_timeout(Some(UNDO_TIMEOUT))
                .and_then(|()| socket.read_to_end(&mut message));
        }
        message.ends_with(EXPIRED)
    }
}

/// Is the keeper: holds nothing but the socket, until the task has ended.
fn keep(socket: &UnixStream, task: Pid) {
    let _ = nix::sys::prctl::set_name(c"slurm-nsys-keep");
    // In the task's process group, the keeper would be stopped and killed with the program.
    let _ = nix::unistd::setsid();
    for fd in open_descriptors()
        .into_iter()
        .filter(|fd| *fd != socket.as_raw_fd())
    {
        let _ = nix::unistd::close(fd);
    }
    while nix::sys::signal::kill(task, None) != Err(nix::Error::ESRCH) {
        std::thread::sleep(KEEPER_POLL);
    }
}
