//! Runs `prepare`, which probes the GPUs and calls the helper. That cannot wait for the runner,
//! which may start inside a container, and is too much for Slurm's forked hook.

use crate::launch::libexec;
use crate::sys::Spank;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use slurm_nsys_job::handoff::{Descriptors, Findings, Handoff, Prepared, TaskSpec};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;

/// More than its own limits on NVML and on the helper add up to.
const PATIENCE: Duration = Duration::from_secs(190);
const DEVICES: [&str; 6] = [
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "SLURM_STEP_GPUS",
    "SLURM_JOB_GPUS",
    "SLURM_SHARDS_ON_NODE",
    "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
];

pub struct Answer {
    pub prepared: Prepared,
    pub findings: Findings,
    /// The socket that holds the leases, if there are any. The runner must inherit it.
    pub lease: Option<UnixStream>,
}

pub fn run(spank: Spank, spec: &TaskSpec, answers: Option<&File>) -> io::Result<Answer> {
    let ((lease, helpers_end), (mut ours, theirs)) = (UnixStream::pair()?, UnixStream::pair()?);
    fcntl(&lease, FcntlArg::F_SETFD(FdFlag::empty()))?;
    answers
        .map(|answers| fcntl(answers, FcntlArg::F_SETFD(FdFlag::empty())))
        .transpose()?;
    ours.set_read_timeout(Some(PATIENCE))?;
    ours.set_write_timeout(Some(PATIENCE))?;
    let mut child = Command::new(libexec().join("prepare"))
        .env_clear()
        .envs(
            DEVICES
                .iter()
                .filter_map(|name| Some((name, OsString::from_vec(spank.getenv(name)?)))),
        )
        .stdin(OwnedFd::from(theirs))
        .stdout(OwnedFd::from(helpers_end))
        .stderr(Stdio::null())
        .spawn()?;
    let descriptors = Descriptors {
        lease: Some(lease.as_raw_fd()),
        probe_cache: answers.map(AsRawFd::as_raw_fd),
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
    // It may be stuck in the driver, so the wait for it is bounded too.
    let _ = child.kill();
    for _ in (0..1000).take_while(|_| matches!(child.try_wait(), Ok(None))) {
        std::thread::sleep(Duration::from_micros(200));
    }
    if talked? == 0 {
        return Err(io::Error::other("it gave no answer"));
    }
    let Handoff {
        prepared,
        findings,
        descriptors,
        ..
    } = Handoff::decode(&answer);
    Ok(Answer {
        prepared,
        findings,
        lease: descriptors.lease.map(|_| lease),
    })
}
