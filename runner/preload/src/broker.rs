//! Sends nsys's perf requests to the helper's broker.

use crate::sys;
use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, sendmsg, setsockopt, socketpair,
    sockopt,
};
use nix::sys::time::TimeVal;
use nix::unistd::{getpid, gettid};
use slurm_nsys_protocol::perf::{Request, preload};
use std::ffi::CString;
use std::io::IoSlice;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::PathBuf;

/// How long to wait for one answer. Once a request has timed out, no process asks again.
const TIMEOUT: TimeVal = TimeVal::new(5, 0);

pub struct Broker {
    socket: RawFd,
    /// The directory in which we leave marker files for the runner.
    directory: PathBuf,
}

impl Broker {
    /// Finds the broker through the environment. Returns `None` if there is none or it is lost, or
    /// if this process has closed the socket and may have reused its number.
    pub fn find() -> Option<Broker> {
        let value = std::env::var(preload::VARIABLE).ok()?;
        let [socket, inode, directory] = value.splitn(3, ':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let link = std::fs::read_link(format!("/proc/thread-self/fd/{socket}")).ok()?;
        let broker = Broker {
            socket: socket.parse().ok()?,
            directory: directory.into(),
        };
        let is_ours = link.as_os_str() == format!("socket:[{inode}]").as_str();
        (is_ours && !broker.directory.join(preload::LOST).exists()).then_some(broker)
    }

    /// Returns the file that nsys should read in place of `perf_event_paranoid`.
    pub fn level_file(&self) -> Option<CString> {
        CString::new(
            self.directory
                .join(preload::LEVEL)
                .into_os_string()
                .into_encoded_bytes(),
        )
        .ok()
    }

    fn mark(&self, name: &str) {
        let _ = std::fs::File::create_new(self.directory.join(name));
    }

    /// Does the work of `perf_event_open` through the broker.
    pub fn open(&self, mut request: Request) -> Result<OwnedFd, Errno> {
        // The kernel takes pid 0 for the calling thread, but the broker would take it for the
        // process.
        if request.pid == 0 {
            request.pid = gettid().as_raw();
        }
        let event = match self.ask(&request) {
            Ok((0, Some(event))) => event,
            // The kernel drops a descriptor for which this process has no free number.
            Ok((0, None)) => return Err(Errno::EMFILE),
            Ok((errno, _)) => return Err(Errno::from_raw(errno)),
            Err(errno @ (Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM | Errno::ETOOMANYREFS)) => {
                return Err(errno);
            }
            Err(_) => {
                self.mark(preload::LOST);
                return Err(Errno::EACCES);
            }
        };
        let is_a_probe = [getpid(), gettid()]
            .iter()
            .any(|own| own.as_raw() == request.pid);
        self.mark(if is_a_probe {
            preload::REACHED
        } else {
            preload::ATTACHED
        });
        Ok(event)
    }

    /// Sends one request and waits for the answer. Each request has its own socket for the answer,
    /// because many threads and processes ask at once.
    fn ask(&self, request: &Request) -> Result<(i32, Option<OwnedFd>), Errno> {
        let (ours, theirs) = socketpair(
            AddressFamily::Unix,
            SockType::SeqPacket,
            None,
            SockFlag::SOCK_CLOEXEC,
        )?;
        setsockopt(&ours, sockopt::ReceiveTimeout, &TIMEOUT)?;
        let (bytes, rights) = (request.encode(), [theirs.as_raw_fd()]);
        let rights = [ControlMessage::ScmRights(&rights)];
        // The runner has set this socket's timeout.
        retry(|| {
            sendmsg::<()>(
                self.socket,
                &[IoSlice::new(&bytes)],
                &rights,
                MsgFlags::MSG_NOSIGNAL,
                None,
            )
        })?;
        drop(theirs);
        retry(|| sys::receive_answer(&ours, request.flags))
    }
}

/// Repeats a call that a signal has interrupted, which the kernel does not do for a socket with a
/// timeout. The count is limited, since a periodic timer could otherwise renew the timeout for
/// ever.
fn retry<T>(mut call: impl FnMut() -> Result<T, Errno>) -> Result<T, Errno> {
    (0..100)
        .map(|_| call())
        .find(|result| !matches!(result, Err(Errno::EINTR)))
        .unwrap_or(Err(Errno::EINTR))
}
