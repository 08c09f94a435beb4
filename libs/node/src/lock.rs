//! Locks among the ranks of one step on one node.

use crate::control::prefix;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// The lock is an abstract socket, so it needs no file,
/// and is released when it is dropped or its process dies.
pub struct NodeLock {
    _socket: UnixDatagram,
}

/// Takes the lock named `what`, unless another rank holds it.
pub fn try_lock(node: &str, step: &str, what: &str) -> Option<NodeLock> {
    let address = SocketAddr::from_abstract_name(format!("{}/{step}/{what}", prefix(node))).ok()?;
    Some(NodeLock {
        _socket: UnixDatagram::bind_addr(&address).ok()?,
    })
}
