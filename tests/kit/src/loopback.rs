//! Brings the loopback interface up for the run. Neither Slurm nor nsys starts without it.
#![allow(unsafe_code)]

use nix::libc;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

/// Dropping it takes the interface down again.
pub struct RaisedLoopback(());

/// `None` if the interface is up already.
pub fn raise() -> io::Result<Option<RaisedLoopback>> {
    Ok(if set_up(true)? {
        Some(RaisedLoopback(()))
    } else {
        None
    })
}

impl Drop for RaisedLoopback {
    fn drop(&mut self) {
        let _ = set_up(false);
    }
}

/// Tells whether that changed anything.
fn set_up(is_up: bool) -> io::Result<bool> {
    let socket = UnixDatagram::unbound()?;
    // SAFETY: `ifreq` is plain data, both requests take a pointer to one, and the first fills in the flags.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        nix::errno::Errno::result(libc::ioctl(
            socket.as_raw_fd(),
            libc::SIOCGIFFLAGS,
            &raw mut request,
        ))?;
        let up = libc::IFF_UP as libc::c_short;
        if (request.ifr_ifru.ifru_flags & up != 0) == is_up {
            return Ok(false);
        }
        request.ifr_ifru.ifru_flags ^= up;
        nix::errno::Errno::result(libc::ioctl(
            socket.as_raw_fd(),
            libc::SIOCSIFFLAGS,
            &raw const request,
        ))?;
    }
    Ok(true)
}
