//! Answers the job's requests inside the confined broker.

use super::target::{Owner, Process};
use crate::sys::{self, Packet};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::{SockType, UnixAddr, getpeername, getsockopt, sockopt};
use nix::sys::time::TimeSpec;
use nix::unistd::Pid;
use slurm_nsys_protocol::perf::{Allowed, MAX_REQUESTS, Refusal, Request};
use slurm_nsys_protocol::sample::ParanoidLevel;
use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

/// The most answers that may wait unread. Descriptors in sockets count against a limit that all of
/// root's processes share.
const MAX_UNREAD: usize = 16;
/// How often the unread answers are counted again. No event tells us that one has been read.
const RECOUNT_INTERVAL: TimeSpec = TimeSpec::new(0, 5_000_000);

/// Serves requests until the helper says to stop, the clients are gone, or [`MAX_REQUESTS`] is
/// reached. Returns a summary for the audit log.
pub fn serve(
    requests: &OwnedFd,
    control: &UnixStream,
    owner: &Owner,
    level: ParanoidLevel,
) -> String {
    let (mut served, mut opened, mut refused) = (0, 0u32, BTreeMap::<Refusal, u32>::new());
    let mut unread: Vec<OwnedFd> = Vec::new();
    while served < MAX_REQUESTS {
        unread.retain(sys::is_unread);
        let mut fds =
            [control.as_fd(), requests.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let watched = if unread.len() < MAX_UNREAD { 2 } else { 1 };
        match ppoll(
            &mut fds[..watched],
            unread.first().map(|_| RECOUNT_INTERVAL),
            None,
        ) {
            Ok(0) | Err(Errno::EINTR) => continue,
            Ok(_) if fds[0].any() == Some(false) => served += 1,
            _ => break,
        }
        // Reading one byte too many reveals an oversized packet. A read without a sender's
        // credentials means the end of the stream.
        let Ok(
            packet @ Packet {
                sender: Some(_), ..
            },
        ) = sys::receive(requests, Request::SIZE + 1)
        else {
            break;
        };
        let answer = match &packet.descriptors[..] {
            [socket] if is_callers_own(socket, owner) => Some(socket),
            _ => None,
        };
        let outcome = match answer {
            Some(_) => open(&packet, owner, level),
            None => Err(Refusal::Malformed),
        };
        let event = outcome.unwrap_or_else(|refusal| {
            *refused.entry(refusal).or_default() += 1;
            Err(Errno::EACCES)
        });
        if let Some(socket) = answer {
            let code = event.as_ref().map_or_else(|errno| *errno as i32, |_| 0);
            sys::send(socket, &code.to_ne_bytes(), event.as_ref().ok());
        }
        if event.is_ok() {
            opened += 1;
            unread.extend(packet.descriptors);
        }
    }
    let refused: String = refused
        .iter()
        .map(|(why, count)| format!(", {count} refused ({})", why.name()))
        .collect();
    format!(
        "{opened} events opened{refused}{}",
        if served == MAX_REQUESTS {
            ", limit reached"
        } else {
            ""
        }
    )
}

/// Returns whether the socket is one end of a pair that the user made. A socket that is connected
/// to some service would let the user send it messages as root.
fn is_callers_own(socket: &OwnedFd, owner: &Owner) -> bool {
    getsockopt(socket, sockopt::SockType) == Ok(SockType::SeqPacket)
        && getpeername::<UnixAddr>(socket.as_raw_fd()).is_ok_and(|peer| peer.is_unnamed())
        && getsockopt(socket, sockopt::PeerCredentials).is_ok_and(|peer| peer.uid() == owner.uid)
}

/// Checks a request and opens its event. The outer error is our refusal, and the inner one is the
/// kernel's.
fn open(
    packet: &Packet,
    owner: &Owner,
    level: ParanoidLevel,
) -> Result<Result<OwnedFd, Errno>, Refusal> {
    let request = Request::decode(&packet.bytes).ok_or(Refusal::Malformed)?;
    let event = Allowed::check(request, level)?;
    let sender = match packet.sender {
        Some(sender) if sender.uid() == owner.uid => Pid::from_raw(sender.pid()),
        _ => return Err(Refusal::Sender),
    };
    Process::find(sender, owner).ok_or(Refusal::Sender)?;
    let pid = match event.request().pid {
        0 => sender,
        pid => Pid::from_raw(pid),
    };
    Process::find(pid, owner)
        .and_then(|target| target.open(&event))
        .ok_or(Refusal::Target)
}
