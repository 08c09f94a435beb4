//! Connects nsys to the helper's perf broker, and checks whether nsys then uses it.

use nix::sys::socket::{setsockopt, sockopt};
use nix::sys::time::TimeVal;
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_node::nsys::environment::Variables;
use slurm_nsys_node::nsys::plan::BrokerObstacle;
use slurm_nsys_protocol::perf::{MAX_REQUESTS, preload};
use slurm_nsys_protocol::sample::ParanoidLevel;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

/// nsys waits this long to send to a broker that does not read its socket.
const SEND_TIMEOUT: TimeVal = TimeVal::new(5, 0);

pub struct Broker {
    pub level: ParanoidLevel,
    pub socket: OwnedFd,
}

/// Our preloaded library leaves a file in this directory for each thing that has happened to it.
fn marks(scratch: &Path) -> PathBuf {
    scratch.join("perf")
}

impl Broker {
    pub fn new(
        level: ParanoidLevel,
        socket: io::Result<OwnedFd>,
    ) -> Result<Broker, BrokerObstacle> {
        let socket = socket.map_err(|_| BrokerObstacle {
            why: "the perf broker's socket was lost".into(),
            fix: "Tell your operators",
        })?;
        let _ = setsockopt(&socket, sockopt::SendTimeout, &SEND_TIMEOUT);
        let library = super::preload::library();
        if !library.is_file() {
            return Err(BrokerObstacle {
                why: format!(
                    "nsys cannot reach the perf broker without {}",
                    library.display()
                ),
                fix: "In a container, mount that file's folder; elsewhere tell your operators",
            });
        }
        Ok(Broker { level, socket })
    }

    /// Returns the variables that make nsys use the broker.
    pub fn install(&self, scratch: &Path) -> io::Result<Variables> {
        let directory = marks(scratch);
        fs::create_dir(&directory)?;
        fs::write(directory.join(preload::LEVEL), format!("{}\n", self.level))?;
        let inode = nix::sys::stat::fstat(&self.socket)?.st_ino;
        let value = format!(
            "{}:{inode}:{}",
            self.socket.as_raw_fd(),
            directory.display()
        );
        Ok(vec![
            super::preload::install(scratch)?,
            (preload::VARIABLE.into(), value.into()),
        ])
    }

    /// nsys tries perf out before it starts anything. So by then it has either reached the broker,
    /// or never will.
    pub fn check_at_start(scratch: &Path, node: &str) -> Option<Notice> {
        let (why, fix) = match [preload::REACHED, preload::LOST]
            .map(|mark| marks(scratch).join(mark).exists())
        {
            [_, true] => ("the perf broker does not answer", "Tell your operators"),
            [false, _] => (
                "this nsys does not go through the perf broker",
                "Choose another with --nsys-use",
            ),
            _ => return None,
        };
        Some(Notice::new(
            Code::SamplesMissing,
            format!("no CPU samples on {node}: {why}."),
            format!("{fix}, or pass --nsys-sample=none."),
        ))
    }

    /// Returns a notice if the broker went away, or never opened an event on the program.
    pub fn check_after_capture(scratch: &Path, node: &str) -> Option<Notice> {
        let why = match [preload::ATTACHED, preload::LOST]
            .map(|mark| marks(scratch).join(mark).exists())
        {
            [_, true] => format!(
                "nsys got no answer from the perf broker, which may have ended or served its \
                 {MAX_REQUESTS} requests"
            ),
            [false, _] => "the perf broker opened no event on the program".into(),
            _ => return None,
        };
        Some(Notice::new(
            Code::SamplesMissing,
            format!("CPU samples are missing on {node}: {why}."),
            "Its log line tells your operators more.",
        ))
    }
}
