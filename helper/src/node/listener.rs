//! Tells whether it is root who listens where `dcgmi` would connect.
//!
//! Any user can take DCGM's port while its engine is down. The kernel's socket tables name each
//! listener's owner, and unlike the list of processes they are whole in a job's pid namespace too.

use crate::sys;
use nix::errno::Errno;
use std::fs;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream};
use std::time::Duration;

const DEFAULT_PORT: u16 = 5555;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const TCP_LISTEN: &str = "0A";

/// Who would get a connection.
#[derive(Debug, PartialEq)]
pub enum Listener {
    Root,
    /// Root listens on the port, but someone else or nobody might get the connection.
    Contested,
    /// Root listens in the network namespace of process 1, and this process is in another.
    OutOfReach,
    /// No process of root's listens on the port.
    NoEngine,
}

/// Replaces the name localhost by one address, so that a user cannot listen on its other one.
pub fn pinned(host: &str) -> String {
    match host.strip_prefix("localhost") {
        Some(port) if port.is_empty() || port.starts_with(':') => format!("127.0.0.1{port}"),
        _ => host.into(),
    }
}

/// Judges a TCP host, which may end in `:PORT`, or a socket whose directory is root's alone.
pub fn at(host: &str) -> Listener {
    if let Some(path) = host.strip_prefix("unix://") {
        return match sys::connect(path) {
            Err(Errno::ENOENT | Errno::ECONNREFUSED) => Listener::NoEngine,
            _ => Listener::Root,
        };
    }
    compare_with_process_1(|process| socket_tables(process).map(|tables| judge(host, &tables)))
}

/// If only process 1 sees an engine, this process looks again. A table skips lines when sockets
/// close while it is read, and the engine may just have started.
fn compare_with_process_1(mut seen_by: impl FnMut(&str) -> Option<Listener>) -> Listener {
    let own = seen_by("self").unwrap_or(Listener::Contested);
    if own != Listener::NoEngine || seen_by("1").is_none_or(|seen| seen == Listener::NoEngine) {
        return own;
    }
    match seen_by("self").unwrap_or(Listener::Contested) {
        Listener::NoEngine => Listener::OutOfReach,
        listener => listener,
    }
}

/// Returns a reason to doubt `NoEngine`, unless a connection is refused. Nothing is sent.
///
/// A table skips lines when sockets close while it is read, and process 1 may be hidden or be a
/// container's. A host name is not resolved, so it raises no doubt.
pub fn doubt_of_no_engine(host: &str) -> Option<String> {
    let (address, port) = address_and_port(host);
    match TcpStream::connect_timeout(&(address?, port).into(), CONNECT_TIMEOUT) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => None,
        Err(error) => Some(format!("DCGM's host cannot be reached from here: {error}")),
        Ok(_) => Some("a process that is not known to be root's answers at DCGM's host".into()),
    }
}

/// Reads the TCP tables of a process's network namespace. A kernel without IPv6 has only one.
fn socket_tables(process: &str) -> Option<String> {
    let table = |name| fs::read_to_string(format!("/proc/{process}/net/{name}"));
    Some(table("tcp").ok()? + &table("tcp6").unwrap_or_default())
}

/// Splits a TCP host. The address is missing if the host is a name.
fn address_and_port(host: &str) -> (Option<IpAddr>, u16) {
    let with_port = host
        .rsplit_once(':')
        .and_then(|(name, port)| Some((name, port.parse().ok()?)));
    let (name, port) = with_port.unwrap_or((host, DEFAULT_PORT));
    (name.trim_matches(['[', ']']).parse().ok(), port)
}

fn judge(host: &str, tables: &str) -> Listener {
    let (target, port) = address_and_port(host);
    // The kernel prefers the exact address to a wildcard, and IPv4's wildcard to IPv6's. A host name
    // could stand for any address, so all listeners on the port rank alike.
    let rank = |address: IpAddr| match target {
        None => Some(0),
        Some(target) if address == target => Some(0),
        Some(IpAddr::V4(_)) if address == Ipv4Addr::UNSPECIFIED => Some(1),
        Some(_) => (address == Ipv6Addr::UNSPECIFIED).then_some(2),
    };
    let listeners = tables
        .lines()
        .filter_map(listener)
        .filter(|(_, own_port, _)| *own_port == port);
    let has_root = listeners.clone().any(|(.., is_root)| is_root);
    let ranked = listeners.filter_map(|(address, _, is_root)| Some((rank(address)?, is_root)));
    match ranked.min() {
        Some((_, true)) => Listener::Root,
        _ if has_root => Listener::Contested,
        _ => Listener::NoEngine,
    }
}

/// Reads a listener's address and port from a line of a table, and whether it is root's.
fn listener(line: &str) -> Option<(IpAddr, u16, bool)> {
    let [_, local, _, TCP_LISTEN, _, _, _, uid, ..] =
        line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let (digits, port) = local.split_once(':')?;
    // The address is printed as words of 32 bits in the machine's byte order.
    let word = |index: usize| {
        Some(
            u32::from_str_radix(digits.get(8 * index..8 * index + 8)?, 16)
                .ok()?
                .to_ne_bytes(),
        )
    };
    let address = match (0..4).map_while(word).collect::<Vec<_>>().concat()[..] {
        [a, b, c, d] => IpAddr::from([a, b, c, d]),
        ref bytes => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some((address, u16::from_str_radix(port, 16).ok()?, uid == "0"))
}

#[cfg(test)]
mod tests {
    use super::Listener::*;
    use super::*;

    #[test]
    fn only_a_refused_connection_confirms_that_there_is_no_engine() {
        let engine = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let listening = engine.local_addr().unwrap().to_string();
        assert!(doubt_of_no_engine(&listening).unwrap().contains("answers"));
        // A client's port is taken, and nobody listens on it.
        let client = TcpStream::connect(listening).unwrap();
        let refusing = client.local_addr().unwrap().to_string();
        assert_eq!(doubt_of_no_engine(&refusing), None);
    }

    #[test]
    fn a_skipped_line_is_not_taken_for_another_namespace() {
        for (second_look, expected) in [(Root, Root), (NoEngine, OutOfReach)] {
            let mut looks = [NoEngine, Root, second_look].into_iter();
            assert_eq!(compare_with_process_1(|_| looks.next()), expected);
        }
    }

    #[test]
    fn the_listener_that_the_kernel_would_choose_decides() {
        let (any, loopback, other) = ("00000000", "0100007F", "0200007F");
        let (any6, loopback6) = (&*"0".repeat(32), &*format!("{:0>32}", "01000000"));
        let mapped = &*format!("{:0>32}", "FFFF00000100007F");
        for (host, listeners, expected) in [
            ("localhost", vec![], NoEngine),
            ("localhost", vec![(loopback, 0)], Root),
            ("localhost", vec![(loopback, 7)], NoEngine),
            ("localhost:5556", vec![(loopback, 0)], NoEngine),
            ("localhost:5555", vec![(any6, 0)], Root),
            (
                "localhost",
                vec![(loopback, 0), (other, 7), (loopback6, 7), (any6, 7)],
                Root,
            ),
            ("localhost", vec![(any6, 0), (any, 7)], Contested),
            ("localhost", vec![(any6, 0), (mapped, 7)], Contested),
            ("[::1]:5555", vec![(loopback6, 0), (any, 7)], Root),
            ("gpu01", vec![(any, 0)], Root),
            ("gpu01", vec![(loopback, 0), (other, 7)], Contested),
        ] {
            let line = |(address, uid): &(&str, u32)| {
                format!(" 0: {address}:15B3 {any}:0000 0A 0:0 0:0 0 {uid} 0 1\n")
            };
            let tables: String = listeners.iter().map(line).collect();
            assert_eq!(
                judge(&pinned(host), &tables),
                expected,
                "{host} {listeners:?}"
            );
        }
    }
}
