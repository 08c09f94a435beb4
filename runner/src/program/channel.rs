//! Messages between the runner and the shim.

use super::command::Program;
use super::state::ProcessState;
use crate::sys::{self, Ended};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use slurm_nsys_node::nsys::environment::Variables;
use std::ffi::OsString;
use std::io::{self, IoSlice, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

/// The shim's first message is the environment that nsys has made.
#[derive(Serialize, Deserialize)]
pub struct Hello(pub Variables);

/// The runner's go-ahead. The working directory follows as a descriptor, and then the program's
/// descriptors.
#[derive(Serialize, Deserialize)]
pub struct Go {
    pub program: Program,
    pub environment: Vec<OsString>,
    pub state: ProcessState,
    pub descriptors: Vec<RawFd>,
    /// The descriptor of the terminal that the program is to control.
    pub terminal: Option<RawFd>,
}

/// The shim's child sends its pid, and runs the program only if that has worked.
#[derive(Serialize, Deserialize)]
pub struct Started(pub i32);

/// The shim's last message says how the program has ended.
#[derive(Serialize, Deserialize)]
pub struct Finished(pub Ended);

pub struct Channel(pub UnixStream);

impl Channel {
    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        (&self.0).write_all(&[&(body.len() as u32).to_ne_bytes(), &body[..]].concat())
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        let mut length = [0; 4];
        (&self.0).read_exact(&mut length)?;
        let mut body = vec![0; u32::from_ne_bytes(length) as usize];
        (&self.0).read_exact(&mut body)?;
        Ok(serde_json::from_slice(&body)?)
    }

    pub fn send_descriptor(&self, fd: &impl AsRawFd) -> io::Result<()> {
        let fds = [fd.as_raw_fd()];
        let rights = [ControlMessage::ScmRights(&fds)];
        sendmsg::<()>(
            self.0.as_raw_fd(),
            &[IoSlice::new(&[0])],
            &rights,
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        Ok(())
    }

    pub fn receive_descriptor(&self) -> io::Result<OwnedFd> {
        sys::receive_descriptor(&self.0)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
