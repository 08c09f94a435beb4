//! Receives a descriptor from the broker, which takes `unsafe`.
#![allow(unsafe_code)]

use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

/// `PERF_FLAG_FD_CLOEXEC` of `linux/perf_event.h`.
const FD_CLOEXEC: u64 = 8;

/// Returns the broker's `errno`, and the event's descriptor if one arrived. `flags` are those that
/// the caller gave to `perf_event_open`.
pub fn receive_answer(socket: &OwnedFd, flags: u64) -> Result<(i32, Option<OwnedFd>), Errno> {
    let (mut code, mut space) = ([0; 4], nix::cmsg_space!(RawFd));
    let flags = if flags & FD_CLOEXEC == 0 {
        MsgFlags::empty()
    } else {
        MsgFlags::MSG_CMSG_CLOEXEC
    };
    let mut data = [IoSliceMut::new(&mut code)];
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut data, Some(&mut space), flags)?;
    let event = match message
        .cmsgs()
        .ok()
        .and_then(|mut messages| messages.next())
    {
        Some(ControlMessageOwned::ScmRights(fds)) => {
            // SAFETY: the kernel has just made this descriptor for us.
            fds.first().map(|fd| unsafe { OwnedFd::from_raw_fd(*fd) })
        }
        _ => None,
    };
    if message.bytes == 4 {
        Ok((i32::from_ne_bytes(code), event))
    } else {
        Err(Errno::EPIPE)
    }
}
