//! perf inside the job's cgroup: connects nsys to the helper's broker, and sees whether that took
//! effect.

use nix::sys::socket::{setsockopt, sockopt};
use nix::sys::time::TimeVal;
use slurm_nsys_node::nsys::environment::Variables;
use slurm_nsys_protocol::perf::{MAX_REQUESTS, preload};
use slurm_nsys_protocol::sample::ParanoidLevel;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

/// How long nsys waits for room in the socket of a broker that does not read.
const SEND_PATIENCE: TimeVal = TimeVal::new(5, 0);

pub struct Broker {
    pub level: ParanoidLevel,
    pub socket: OwnedFd,
}

fn folder(scratch: &Path) -> PathBuf {
    scratch.join("perf")
}

impl Broker {
    /// An error is a clause that says why nsys cannot use the grant, and what to do.
    pub fn new(level: ParanoidLevel, socket: io::Result<OwnedFd>) -> Result<Broker, String> {
        let socket =
            socket.map_err(|_| "the perf broker's socket was lost. Tell your operators")?;
        let _ = setsockopt(&socket, sockopt::SendTimeout, &SEND_PATIENCE);
        let library = super::preload::library();
        if !library.is_file() {
            return Err(format!(
                "nsys cannot reach the perf broker without {}. In a container, mount that \
                 file's folder; elsewhere tell your operators",
                library.display()
            ));
        }
        Ok(Broker { level, socket })
    }

    /// The variables that make nsys use the broker.
    pub fn install(&self, scratch: &Path) -> io::Result<Variables> {
        let folder = folder(scratch);
        fs::create_dir(&folder)?;
        fs::write(folder.join(preload::LEVEL), format!("{}\n", self.level))?;
        let inode = nix::sys::stat::fstat(&self.socket)?.st_ino;
        let value = format!("{}:{inode}:{}", self.socket.as_raw_fd(), folder.display());
        Ok(vec![
            super::preload::install(scratch)?,
            (preload::VARIABLE.into(), value.into()),
        ])
    }

    /// nsys tries perf out before it starts anything. So by then it has either reached the broker,
    /// or never will.
    pub fn trouble_at_start(scratch: &Path, node: &str) -> Option<String> {
        let why = match [preload::REACHED, preload::LOST]
            .map(|mark| folder(scratch).join(mark).exists())
        {
            [_, true] => "the perf broker does not answer. Tell your operators",
            [false, _] => {
                "this nsys does not go through the perf broker. Choose another with --nsys-use"
            }
            _ => return None,
        };
        Some(format!(
            "no CPU samples on {node}: {why}, or pass --nsys-sample=none."
        ))
    }

    /// After a capture.
    pub fn trouble_at_end(scratch: &Path, node: &str) -> Option<String> {
        let why = match [preload::ATTACHED, preload::LOST]
            .map(|mark| folder(scratch).join(mark).exists())
        {
            [_, true] => format!(
                "nsys got no answer from the perf broker, which may have ended or served its \
                 {MAX_REQUESTS} requests"
            ),
            [false, _] => "the perf broker opened no event on the program".into(),
            _ => return None,
        };
        Some(format!(
            "CPU samples are missing on {node}: {why}. Its log line tells your operators more."
        ))
    }
}
