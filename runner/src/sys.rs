//! The system calls that nix lacks or cannot make safe. All of the runner's `unsafe` code is here.

#![allow(unsafe_code)]

pub use slurm_nsys_node::sys::*;

use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use nix::unistd::{ForkResult, Pid};
use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

/// Takes over a descriptor that this process inherited. Call it once for each number.
pub fn adopt(fd: RawFd) -> io::Result<OwnedFd> {
    set_close_on_exec(fd, true)?;
    // SAFETY: it is open, and came through exec, so no other value owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Makes `target` a copy of `source` that survives exec. This is only for use just before exec, as
/// it replaces whatever `target` was.
pub fn overwrite_descriptor(source: &OwnedFd, target: RawFd) -> io::Result<()> {
    // SAFETY: no memory is involved, and the former owner of `target` never runs again.
    Errno::result(unsafe { libc::dup2(source.as_raw_fd(), target) })?;
    set_close_on_exec(target, false)
}

/// Reads one byte, and the descriptor that was sent with it.
pub fn receive_descriptor(socket: &impl AsRawFd) -> io::Result<OwnedFd> {
    let (mut byte, mut space) = ([0], nix::cmsg_space!(RawFd));
    let mut data = [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(
        socket.as_raw_fd(),
        &mut data,
        Some(&mut space),
        MsgFlags::MSG_CMSG_CLOEXEC,
    )?;
    match message.cmsgs()?.next() {
        Some(ControlMessageOwned::ScmRights(fds)) if !fds.is_empty() => {
            // SAFETY: the kernel has just made this descriptor for us.
            Ok(unsafe { OwnedFd::from_raw_fd(fds[0]) })
        }
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

/// Forks a process that has only one thread. Returns `None` in the child.
pub fn fork_single_threaded() -> io::Result<Option<Pid>> {
    // SAFETY: with one thread, the child inherits no lock that is held.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// Ends this process at once, with no exit handlers.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

pub fn release_terminal(fd: RawFd) {
    // SAFETY: this request takes no argument.
    unsafe { libc::ioctl(fd, libc::TIOCNOTTY) };
}

pub fn take_terminal(fd: RawFd) {
    // SAFETY: this request takes an integer.
    unsafe { libc::ioctl(fd, libc::TIOCSCTTY, 0) };
}

/// Reaps children that were just killed, waiting a moment for those still on their way out.
pub fn reap_dying_children() {
    use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
    let mut tries_left = 100;
    while let (Ok(status), 1..) = (waitpid(None, Some(WaitPidFlag::WNOHANG)), tries_left) {
        if status == WaitStatus::StillAlive {
            tries_left -= 1;
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
    }
}
