//! Preloaded into nsys, and never into the program. It shows nsys the granted perf level, and has
//! the helper's broker open its perf events. With or without a broker, it closes a race in the
//! start of nsys's sampler, notes nsys's files in /tmp, and spares nsys kernel symbols that have no
//! addresses. It has no privilege, and nothing trusts it.

mod symbols;
mod sys;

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
use std::path::{Path, PathBuf};

/// For one request. After one that timed out, no process asks again.
const PATIENCE: TimeVal = TimeVal::new(5, 0);

struct Broker {
    socket: RawFd,
    folder: PathBuf,
}

impl Broker {
    /// `None` in a process that has closed the socket, and may have another file at its number.
    fn find() -> Option<Broker> {
        let value = std::env::var(preload::VARIABLE).ok()?;
        let [socket, inode, folder] = value.splitn(3, ':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let link = std::fs::read_link(format!("/proc/thread-self/fd/{socket}")).ok()?;
        let broker = Broker {
            socket: socket.parse().ok()?,
            folder: folder.into(),
        };
        let is_ours = link.as_os_str() == format!("socket:[{inode}]").as_str();
        (is_ours && !broker.folder.join(preload::LOST).exists()).then_some(broker)
    }

    fn level_file(&self) -> Option<CString> {
        CString::new(
            self.folder
                .join(preload::LEVEL)
                .into_os_string()
                .into_encoded_bytes(),
        )
        .ok()
    }

    fn mark(&self, name: &str) {
        let _ = std::fs::File::create_new(self.folder.join(name));
    }

    fn open(&self, mut request: Request) -> Result<OwnedFd, Errno> {
        // To the kernel 0 is this thread, but to the broker this process.
        if request.pid == 0 {
            request.pid = gettid().as_raw();
        }
        let event = match self.ask(&request) {
            Ok((0, Some(event))) => event,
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

    /// Each request has its own socket for the answer, as many threads and processes ask at once.
    fn ask(&self, request: &Request) -> Result<(i32, Option<OwnedFd>), Errno> {
        let (ours, theirs) = socketpair(
            AddressFamily::Unix,
            SockType::SeqPacket,
            None,
            SockFlag::SOCK_CLOEXEC,
        )?;
        setsockopt(&ours, sockopt::ReceiveTimeout, &PATIENCE)?;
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

/// The shim tells the runner these names too, but much later, and nsys may be killed meanwhile.
fn note_if_settings(path: &[u8]) -> Option<()> {
    let path = str::from_utf8(path)
        .ok()
        .filter(|path| path.starts_with(preload::SETTINGS))?;
    let mark = Path::new(&std::env::var_os("TMPDIR")?).join(Path::new(path).file_name()?);
    std::fs::File::create_new(mark).ok().map(drop)
}

/// A socket with a timeout is not restarted after a signal. The count keeps a timer from renewing
/// it for ever.
fn retry<T>(mut call: impl FnMut() -> Result<T, Errno>) -> Result<T, Errno> {
    (0..100)
        .map(|_| call())
        .find(|result| !matches!(result, Err(Errno::EINTR)))
        .unwrap_or(Err(Errno::EINTR))
}
