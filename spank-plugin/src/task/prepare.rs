//! Runs the program `prepare`, which probes the GPUs and calls the helper.
//!
//! The runner cannot do that work, because it may start inside a container. It is a separate
//! program so that NVML, which can hang, is never loaded into Slurm's own process.

use crate::child::wait_or_kill;
use crate::paths::libexec;
use crate::sys::Spank;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use slurm_nsys_job::handoff::{Descriptors, EarlyNotices, Handoff, Prepared, TaskSpec};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// How long `prepare` may take. This is more than its own timeouts for NVML and the helper add up
/// to.
const TIMEOUT: Duration = Duration::from_secs(190);
/// How long `prepare` may take to exit once it has been killed.
const EXIT_TIMEOUT: Duration = Duration::from_millis(200);
/// The only variables of the job that `prepare` sees. They tell it which GPUs the task has.
const GPU_VARIABLES: [&str; 6] = [
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "SLURM_STEP_GPUS",
    "SLURM_JOB_GPUS",
    "SLURM_SHARDS_ON_NODE",
    "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
];

pub struct Answer {
    pub prepared: Prepared,
    pub notices: EarlyNotices,
    /// The socket that holds the leases, if there are any. The runner must inherit it.
    pub lease: Option<UnixStream>,
}

/// Sends the task's description to `prepare` on its stdin, and reads the answer from the same
/// socket. Its stdout is the helper's end of the lease socket.
pub fn run(spank: Spank, spec: &TaskSpec, probe_cache: Option<&File>) -> io::Result<Answer> {
    let ((lease, helpers_end), (mut ours, theirs)) = (UnixStream::pair()?, UnixStream::pair()?);
    fcntl(&lease, FcntlArg::F_SETFD(FdFlag::empty()))?;
    if let Some(file) = probe_cache {
        fcntl(file, FcntlArg::F_SETFD(FdFlag::empty()))?;
    }
    ours.set_read_timeout(Some(TIMEOUT))?;
    ours.set_write_timeout(Some(TIMEOUT))?;
    let mut child = Command::new(libexec().join("prepare"))
        .env_clear()
        .envs(
            GPU_VARIABLES
                .iter()
                .filter_map(|name| Some((name, OsString::from_vec(spank.getenv(name)?)))),
        )
        .stdin(OwnedFd::from(theirs))
        .stdout(OwnedFd::from(helpers_end))
        .stderr(Stdio::null())
        .spawn()?;
    let descriptors = Descriptors {
        lease: Some(lease.as_raw_fd()),
        probe_cache: probe_cache.map(AsRawFd::as_raw_fd),
        ..Descriptors::default()
    };
    let question = Handoff {
        spec: spec.clone(),
        descriptors,
        ..Handoff::default()
    };
    let mut answer = Vec::new();
    let talked = ours
        .write_all(&question.encode())
        .and_then(|()| ours.shutdown(Shutdown::Write))
        .and_then(|()| ours.read_to_end(&mut answer));
    // `prepare` may be stuck in the driver, so even after the kill the wait is limited.
    let _ = child.kill();
    wait_or_kill(child, Instant::now() + EXIT_TIMEOUT);
    if talked? == 0 {
        return Err(io::Error::other("it gave no answer"));
    }
    let Handoff {
        prepared,
        notices,
        descriptors,
        ..
    } = Handoff::decode(&answer);
    Ok(Answer {
        prepared,
        notices,
        lease: descriptors.lease.map(|_| lease),
    })
}
