//! Reaches the runners of a node.
//!
//! Each runner listens on an abstract socket whose name holds its
//! job, step and rank. Unlike a signal, that touches no other rank, and unlike a file, it works
//! across containers. Both ends accept only their own user.

use nix::sys::socket::{
    self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr, getsockopt, sockopt,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

/// Makes the `task` program pass a start or stop command on to the runners of its node.
pub const RELAY_FLAG: &str = "--slurm-nsys-relay";

/// With this flag and a number of seconds, a start command opens a window of that length. The relay
/// then prints [`READY`], and waits for a line on its stdin before it passes the command on.
/// It prints that again once its runners have opened their windows.
pub const WINDOW_FLAG: &str = "--for=";
pub const READY: &str = "ready";

const MAX_MESSAGE: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ControlCommand {
    Start,
    Stop,
}

/// Says whether a time limit is the job's or the step's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    Job,
    Step,
}

#[derive(Serialize, Deserialize)]
pub enum Question {
    /// The runner replies with an [`Answer`].
    #[serde(rename = "Order")]
    Command(ControlCommand),
    /// The runner opens a window, and closes it after so many seconds. It replies with an [`Answer`]
    /// to each, or only once if the window does not open.
    Window { seconds: u32 },
    /// The runner replies with the Unix time of that limit, or with null if there is none. With
    /// `fresh`, an old answer of Slurm's will not do.
    End { limit: Limit, fresh: bool },
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    pub step: String,
    pub rank: u32,
    pub reports: Vec<String>,
    pub problem: Option<String>,
}

/// A socket's name includes the node's, because several slurmd can share a host. That part is cut,
/// as a whole name has at most 107 bytes.
pub(crate) fn prefix(node: &str) -> String {
    format!("slurm-nsys/{node:.32}")
}

/// Listens in the host's network namespace, where the relay looks, and in our own, where the other
/// ranks look.
///
/// `on_host` is the plugin's unbound socket. Usually the two namespaces are the same, and it is the
/// only listener. The name ends in a part that nobody can guess, so that nobody can take it first.
pub fn listen(
    on_host: Option<OwnedFd>,
    node: &str,
    job: u32,
    step: &str,
    rank: u32,
) -> io::Result<Vec<UnixListener>> {
    let name = format!(
        "{}/control/{job}/{step}/{rank}/{:x}",
        prefix(node),
        fastrand::u64(..)
    );
    let mut listeners = Vec::new();
    if let Some(on_host) = on_host {
        socket::bind(
            on_host.as_raw_fd(),
            &UnixAddr::new_abstract(name.as_bytes())?,
        )?;
        socket::listen(&on_host, Backlog::MAXALLOWABLE)?;
        listeners.push(on_host.into());
    }
    match UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?) {
        Ok(own) => listeners.push(own),
        Err(error) if listeners.is_empty() => return Err(error),
        // The name is taken if we are in the host's namespace.
        Err(_) => {}
    }
    Ok(listeners)
}

pub fn is_own_user(peer: &UnixStream) -> bool {
    getsockopt(peer, sockopt::PeerCredentials)
        .is_ok_and(|peer| peer.uid() == nix::unistd::geteuid().as_raw())
}

/// Connects to this user's runners of the job, or of one step, on this node. The lowest rank comes
/// first.
pub fn runners(
    node: &str,
    job: u32,
    step: Option<&str>,
) -> impl Iterator<Item = UnixStream> + use<> {
    let start = format!(
        "{}/control/{job}/{}",
        prefix(node),
        step.map_or(String::new(), |step| format!("{step}/"))
    );
    let table = std::fs::read("/proc/net/unix").unwrap_or_default();
    let ranked = |line: &str| {
        let name = line
            .split_once(" @")
            .map(|(_, name)| name)
            .filter(|name| name.starts_with(&start))?;
        Some((
            name.rsplit('/').nth(1)?.parse::<u32>().ok()?,
            name.to_owned(),
        ))
    };
    let names: BTreeSet<_> = String::from_utf8_lossy(&table)
        .lines()
        .filter_map(ranked)
        .collect();
    names
        .into_iter()
        .filter_map(|(_, name)| connect(&name).ok().filter(is_own_user))
}

/// Connects anew to the runner at the other end of `earlier`. That spares a search of all sockets.
pub fn reconnect(earlier: &UnixStream) -> Option<UnixStream> {
    let address = earlier.peer_addr().ok()?;
    connect(str::from_utf8(address.as_abstract_name()?).ok()?)
        .ok()
        .filter(is_own_user)
}

/// Connects without waiting, since another user's socket of such a name may never accept.
fn connect(name: &str) -> io::Result<UnixStream> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let stream = UnixStream::from(socket::socket(
        AddressFamily::Unix,
        SockType::Stream,
        flags,
        None,
    )?);
    socket::connect(
        stream.as_raw_fd(),
        &UnixAddr::new_abstract(name.as_bytes())?,
    )?;
    stream.set_nonblocking(false).map(|()| stream)
}

/// Sends the message as one line of JSON.
pub fn send(mut peer: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    peer.write_all(format!("{}\n", serde_json::to_string(message)?).as_bytes())
}

pub fn receive<T: DeserializeOwned>(peer: &UnixStream) -> io::Result<T> {
    receive_next(&mut BufReader::new(peer))
}

/// Receives one of several messages. The reader keeps what it has read of the others.
pub fn receive_next<T: DeserializeOwned>(peer: &mut impl BufRead) -> io::Result<T> {
    let mut line = String::new();
    peer.take(MAX_MESSAGE).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
