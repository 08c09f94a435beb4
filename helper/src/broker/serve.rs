//! The broker's loop.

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

/// Events that wait in sockets count against a limit that all of root's processes share.
const MAX_UNREAD: usize = 16;
const RECOUNT: TimeSpec = TimeSpec::new(0, 5_000_000);

/// Until the holder says so, the clients are gone or the limit is reached. Tells what it did.
pub fn serve(
    requests: &OwnedFd,
    control: &UnixStream,
    owner: &Owner,
    level: ParanoidLevel,
) -> String {
    let (mut served, mut opened, mut refused) = (0, 0, BTreeMap::<Refusal, u32>::new());
    let mut unread: Vec<OwnedFd> = Vec::new();
    while served < MAX_REQUESTS {
        unread.retain(sys::is_unread);
        let mut fds =
            [control.as_fd(), requests.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let watched = if unread.len() < MAX_UNREAD { 2 } else { 1 };
        match ppoll(&mut fds[..watched], unread.first().map(|_| RECOUNT), None) {
            Ok(0) | Err(Errno::EINTR) => continue,
            Ok(_) if fds[0].any() == Some(false) => served += 1,
            _ => break,
        }
        // One byte more shows a packet that is too long. Only the end of the stream has no sender.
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
        let event = answer
            .ok_or(Refusal::Malformed)
            .and_then(|_| open(&packet, owner, level));
        let event = event.unwrap_or_else(|refusal| {
            *refused.entry(refusal).or_default() += 1;
            Err(Errno::EACCES)
        });
        opened += u32::from(event.is_ok());
        let code = event.as_ref().map_or_else(|errno| *errno as i32, |_| 0);
        answer.inspect(|socket| sys::send(*socket, &code.to_ne_bytes(), event.as_ref().ok()));
        unread.extend(packet.descriptors.into_iter().filter(|_| event.is_ok()));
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

/// A pair that the user made. Any other peer could take the answer for root's word.
fn is_callers_own(socket: &OwnedFd, owner: &Owner) -> bool {
    getsockopt(socket, sockopt::SockType) == Ok(SockType::SeqPacket)
        && getpeername::<UnixAddr>(socket.as_raw_fd()).is_ok_and(|peer| peer.is_unnamed())
        && getsockopt(socket, sockopt::PeerCredentials).is_ok_and(|peer| peer.uid() == owner.uid)
}

/// Our refusal, or else the kernel's answer.
fn open(
    packet: &Packet,
    owner: &Owner,
    level: ParanoidLevel,
) -> Result<Result<OwnedFd, Errno>, Refusal> {
    let event = Allowed::check(
        Request::decode(&packet.bytes).ok_or(Refusal::Malformed)?,
        level,
    )?;
    let sender = Pid::from_raw(
        packet
            .sender
            .filter(|sender| sender.uid() == owner.uid)
            .ok_or(Refusal::Sender)?
            .pid(),
    );
    Process::find(sender, owner).ok_or(Refusal::Sender)?;
    let pid = Some(event.request().pid)
        .filter(|pid| *pid != 0)
        .map_or(sender, Pid::from_raw);
    Process::find(pid, owner)
        .and_then(|target| target.open(&event))
        .ok_or(Refusal::Target)
}
