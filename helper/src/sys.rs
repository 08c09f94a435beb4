//! Wraps all of the helper's `unsafe` code. Several of these functions are sound only because the
//! helper never starts a thread.
#![allow(unsafe_code)]

use nix::NixPath;
use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, UnixCredentials, recvmsg, sendmsg,
};
use nix::unistd::{ForkResult, Pid};
use slurm_nsys_protocol::perf::Allowed;
use std::ffi::CStr;
use std::io::{self, IoSlice, IoSliceMut};
use std::num::NonZeroUsize;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

pub fn clear_environment() {
    // SAFETY: this is the first call of `main`, so nothing holds a pointer into the environment.
    unsafe { libc::clearenv() };
}

pub fn restore_default_action(which: Signal) {
    // SAFETY: the default action runs none of our code.
    let _ = unsafe { signal(which, SigHandler::SigDfl) };
}

/// Closes every descriptor except stdio and `keep`. Call it only at start-up, or in a child that
/// never returns to the code that owns those descriptors.
pub fn close_descriptors_but(keep: &[RawFd]) -> io::Result<()> {
    // SAFETY: by the rule above, no value uses a closed descriptor again.
    if keep.is_empty() && unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) } == 0 {
        return Ok(());
    }
    // This slower way is also needed before Linux 5.9, which has no `close_range`.
    let names: Vec<_> = std::fs::read_dir("/proc/self/fd")?
        .map(|entry| Ok(entry?.file_name()))
        .collect::<io::Result<_>>()?;
    for fd in names
        .iter()
        .filter_map(|name| name.to_str()?.parse().ok())
        .filter(|fd| *fd > 2 && !keep.contains(fd))
    {
        // SAFETY: as above.
        unsafe { libc::close(fd) };
    }
    Ok(())
}

/// Returns the child's pid in the parent, and `None` in the child.
pub fn fork() -> Result<Option<Pid>, Errno> {
    // SAFETY: with one thread, the child inherits no lock that is held.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// Ends this process without running destructors, which would release locks shared with the parent.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Resets the scheduling policy and the CPU and I/O priorities, as far as the kernel allows.
pub fn restore_priority() {
    // SAFETY: the parameter is valid for the call, and the other calls touch no memory.
    unsafe {
        libc::sched_setscheduler(
            0,
            libc::SCHED_OTHER,
            &libc::sched_param { sched_priority: 0 },
        );
        libc::setpriority(libc::PRIO_PROCESS, 0, 0);
        libc::syscall(libc::SYS_ioprio_set, 1, 0, 0);
    }
}

/// Drops capabilities by number until the kernel knows no more, since it may be newer than our
/// list.
pub fn empty_bounding_set() -> Result<(), Errno> {
    for capability in 0..64 as libc::c_ulong {
        // SAFETY: this request takes one integer.
        match Errno::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0) }) {
            Err(Errno::EINVAL) if capability > 0 => break,
            dropped => dropped?,
        };
    }
    Ok(())
}

const ACL: &CStr = c"system.posix_acl_access";
/// The kernel's limit on the size of an extended attribute.
const MAX_ACL: usize = 1 << 16;

/// Reads a file's ACL, without following a link.
pub fn read_acl(path: &str) -> Result<Vec<u8>, Errno> {
    let mut bytes = vec![0; MAX_ACL];
    // SAFETY: both names end in a NUL, and the buffer has the given size.
    let length = path.with_nix_path(|path| unsafe {
        libc::lgetxattr(
            path.as_ptr(),
            ACL.as_ptr(),
            bytes.as_mut_ptr().cast(),
            MAX_ACL,
        )
    })?;
    bytes.truncate(Errno::result(length)? as usize);
    Ok(bytes)
}

/// Replaces a file's ACL, without following a link.
pub fn write_acl(path: &str, bytes: &[u8]) -> Result<(), Errno> {
    // SAFETY: as above.
    let result = path.with_nix_path(|path| unsafe {
        libc::lsetxattr(
            path.as_ptr(),
            ACL.as_ptr(),
            bytes.as_ptr().cast(),
            bytes.len(),
            0,
        )
    })?;
    Errno::result(result).map(drop)
}

/// Opens an event on `pid`. The request's own pid, group and flags never reach the kernel.
pub fn perf_event_open(event: &Allowed, pid: Pid) -> Result<OwnedFd, Errno> {
    const FD_CLOEXEC: libc::c_ulong = 8;
    let (mut attr, cpu) = (event.request().attr, event.request().cpu);
    // SAFETY: the struct's size field was checked to be at most that of the array.
    let fd = unsafe {
        libc::syscall(
            libc::SYS_perf_event_open,
            attr.as_mut_ptr(),
            pid.as_raw(),
            cpu,
            -1,
            FD_CLOEXEC,
        )
    };
    // SAFETY: the kernel has just made this descriptor for us.
    Errno::result(fd).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

/// A mapping of a perf event's first page. Its content is never read.
pub struct Page(std::ptr::NonNull<libc::c_void>);

impl Page {
    pub fn map(event: &OwnedFd) -> Result<Page, Errno> {
        // SAFETY: the kernel picks the address, so no other mapping is replaced.
        unsafe {
            mmap(
                None,
                NonZeroUsize::MIN,
                ProtFlags::PROT_READ,
                MapFlags::MAP_SHARED,
                event,
                0,
            )
        }
        .map(Page)
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: nothing refers to this mapping.
        let _ = unsafe { munmap(self.0, 1) };
    }
}

/// Connects to a Unix stream socket, without waiting.
pub fn connect(path: &str) -> Result<std::fs::File, Errno> {
    use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let socket = socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    connect(socket.as_raw_fd(), &UnixAddr::new(path)?)?;
    Ok(socket.into())
}

pub struct Packet {
    pub bytes: Vec<u8>,
    pub sender: Option<UnixCredentials>,
    pub descriptors: Vec<OwnedFd>,
}

/// Receives one packet, cut to `most` bytes. The control buffer has space for all 253 descriptors
/// that a packet can carry, so none is leaked.
pub fn receive(socket: &OwnedFd, most: usize) -> Result<Packet, Errno> {
    let (mut bytes, mut space) = (
        vec![0; most],
        nix::cmsg_space!(UnixCredentials, [RawFd; 253]),
    );
    let mut data = [IoSliceMut::new(&mut bytes)];
    let message = recvmsg::<()>(
        socket.as_raw_fd(),
        &mut data,
        Some(&mut space),
        MsgFlags::MSG_DONTWAIT,
    )?;
    let (length, mut sender, mut descriptors) = (message.bytes, None, Vec::new());
    for part in message.cmsgs()? {
        match part {
            ControlMessageOwned::ScmCredentials(credentials) => sender = Some(credentials),
            ControlMessageOwned::ScmRights(fds) => {
                for fd in fds {
                    // SAFETY: the kernel has just made this descriptor for us.
                    descriptors.push(unsafe { OwnedFd::from_raw_fd(fd) });
                }
            }
            _ => {}
        }
    }
    bytes.truncate(length);
    Ok(Packet {
        bytes,
        sender,
        descriptors,
    })
}

/// Sends bytes and perhaps a descriptor. It never blocks, and ignores a failure.
pub fn send(socket: &impl AsRawFd, bytes: &[u8], descriptor: Option<&OwnedFd>) {
    let fd = descriptor.map(|fd| [fd.as_raw_fd()]);
    let rights = fd.as_ref().map(|fd| ControlMessage::ScmRights(fd));
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
    let _ = sendmsg::<()>(
        socket.as_raw_fd(),
        &[IoSlice::new(bytes)],
        rights.as_slice(),
        flags,
        None,
    );
}

/// Whether the peer has yet to read, or to throw away, something that was sent on this socket.
pub fn is_unread(socket: &OwnedFd) -> bool {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one integer.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    bytes > 0
}
