//! The process that nsys profiles. It forks the program in the state that Slurm gave the
//! task, and stays as its parent, since nsys would swallow the exit status.

use super::channel::{Channel, Finished, Go, Hello, Started};
use super::descriptors::{open_descriptors, readable};
use crate::sys;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, fchdir, getpid, setpgid, setsid};
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

/// This flag, followed by the number of an inherited socket, makes `task` the shim.
pub const FLAG: &str = "--slurm-nsys-shim";

pub fn run(handshake_socket: &OsStr) -> io::Result<()> {
    let _ = nix::sys::prctl::set_name(c"slurm-nsys-shim");
    for fd in open_descriptors() {
        sys::set_close_on_exec(fd, true)?;
    }
    let handshake_socket = handshake_socket
        .to_str()
        .and_then(|number| number.parse().ok())
        .ok_or(io::ErrorKind::InvalidInput)?;
    // All processes of nsys have inherited the handshake socket. A new socket closes when the shim
    // dies.
    let (own, theirs) = UnixStream::pair()?;
    Channel(sys::adopt(handshake_socket)?.into()).send_descriptor(&OwnedFd::from(theirs))?;
    let channel = Channel(own);
    channel.send(&Hello(std::env::vars_os().collect()))?;

    let go: Go = channel.receive()?;
    fchdir(channel.receive_descriptor()?)?;
    let received = go
        .descriptors
        .iter()
        .map(|_| receive_out_of_the_way(&channel, &go));
    let received: Vec<OwnedFd> = received.collect::<io::Result<_>>()?;
    let children = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_CLOEXEC)?;
    let Some(program) = sys::fork_single_threaded()? else {
        become_program(&channel, &go, &received);
    };
    drop(received);
    wait_for(program, &channel, &children)
}

/// Receives a descriptor at a number that the program has no use for.
fn receive_out_of_the_way(channel: &Channel, go: &Go) -> io::Result<OwnedFd> {
    let mut in_the_way = Vec::new();
    let mut fd = channel.receive_descriptor()?;
    while go.descriptors.contains(&fd.as_raw_fd()) {
        let copy = fd.try_clone()?;
        in_the_way.push(std::mem::replace(&mut fd, copy));
    }
    Ok(fd)
}

fn become_program(channel: &Channel, go: &Go, received: &[OwnedFd]) -> ! {
    // A process group of its own keeps `kill 0` away from nsys. Only a session's leader can take a
    // terminal.
    let _ = match go.terminal {
        Some(_) => setsid().map(drop),
        None => setpgid(Pid::from_raw(0), Pid::from_raw(0)),
    };
    // If this fails, the runner has given up on us and runs the program itself.
    if channel.send(&Started(getpid().as_raw())).is_err() {
        sys::exit_now(1);
    }
    for (source, target) in received.iter().zip(&go.descriptors) {
        let _ = sys::overwrite_descriptor(source, *target);
    }
    if let Some(terminal) = go.terminal {
        sys::take_terminal(terminal);
    }
    go.state.restore();
    go.program.exec(&go.environment)
}

fn wait_for(program: Pid, channel: &Channel, children: &SignalFd) -> io::Result<()> {
    loop {
        // The program is not reaped yet, because the runner may still signal this pid.
        if let Some((_, ended)) = sys::ended_child(Some(program), false) {
            let _ = channel.send(&Finished(ended));
            while !readable(&[channel.as_fd()], None)[0] {}
            sys::ended_child(Some(program), true);
            return Ok(());
        }
        let ready = readable(&[channel.as_fd(), children.as_fd()], None);
        if ready[0] {
            // The runner has gone. Only SIGKILL ends it early, and that signal was meant for the
            // program.
            sys::send_signal(program, libc::SIGKILL);
            return Ok(());
        }
        if ready[1] {
            children.read_signal()?;
        }
    }
}
