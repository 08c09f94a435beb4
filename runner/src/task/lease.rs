//! The runner's end of the helper's socket. If the runner dies, it closes by itself.

use slurm_nsys_protocol::reply::EXPIRED;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// A longer undo goes on without us.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Lease(pub Option<UnixStream>);

impl Lease {
    /// The perf broker's socket, which the helper sent after its answer.
    pub fn receive_broker(&self) -> io::Result<OwnedFd> {
        crate::sys::receive_descriptor(self.0.as_ref().ok_or(io::ErrorKind::NotConnected)?)
    }

    /// Tells the helper to undo its part. This works even if a task prolog's child has a copy.
    pub fn let_go(&self) {
        self.0
            .iter()
            .for_each(|socket| drop(socket.shutdown(Shutdown::Write)));
    }

    /// Waits until the helper is done. Tells whether it had ended the leases before we did.
    pub fn await_undo(&mut self) -> bool {
        self.let_go();
        let mut news = Vec::new();
        if let Some(mut socket) = self.0.take() {
            let _ = socket
                .set_read_timeout(Some(PATIENCE))
                .and_then(|()| socket.read_to_end(&mut news));
        }
        news.ends_with(EXPIRED)
    }
}
