//! The runner's end of the socket that the helper watches.
//!
//! The helper holds the task's leases until this socket closes. If the runner dies, the kernel
//! closes it.

use crate::sys;
use slurm_nsys_protocol::reply::EXPIRED;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// An undo that takes longer goes on after the task has ended.
const UNDO_TIMEOUT: Duration = Duration::from_secs(20);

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
