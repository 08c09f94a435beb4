//! Runs whatever might hang or crash in a child process, with a time limit.

use crate::error::{Result, because};
use crate::{privilege, sys};
use caps::Capability;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, getpid, getppid, setsid};
use slurm_nsys_policy::trust;
use slurm_nsys_protocol::text::clean;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

/// The most output that is read. It is large because squeue prints a line for each task of an
/// array.
const MAX_OUTPUT: usize = 16 << 20;
/// The most characters of a child's output that go into a message.
const MAX_QUOTE: usize = 160;
/// The exit status of a child that failed in our own code, before or during its work.
pub const FAILED: i32 = 127;

pub struct Output {
    /// The exit status. It is `None` if the child was killed, and may or may not have done its
    /// work.
    pub code: Option<i32>,
    /// What the child wrote to stdout and stderr.
    pub text: String,
}

impl Output {
    /// Returns the start of the output as one line that is safe to show and to log.
    fn excerpt(&self) -> String {
        let words: Vec<&str> = self.text.split_whitespace().take(MAX_QUOTE).collect();
        clean(&words.join(" "), MAX_QUOTE)
    }

    /// Says how the child failed, and quotes what it printed.
    pub fn describe(&self, name: &str) -> String {
        let how = self.code.map_or("hung or was killed".into(), |code| {
            format!("failed with status {code}")
        });
        match self.excerpt().as_str() {
            "" => format!("{name} {how}"),
            excerpt => format!("{name} {how} (\"{excerpt}\")"),
        }
    }
}

/// Runs a program that only root can have written, with a fixed environment and no capability.
pub fn program(
    path: &Path,
    arguments: &[&str],
    variables: &[(&str, &OsStr)],
    timeout: Duration,
) -> Result<Output> {
    let checked = trust::check_program(path).map_err(|untrusted| untrusted.to_string())?;
    let mut command = Command::new(checked);
    command
        .arg0(path)
        .args(arguments)
        .env_clear()
        .envs([("PATH", "/usr/sbin:/usr/bin:/sbin:/bin"), ("LC_ALL", "C")]);
    run(&[], timeout, || {
        Err(command.envs(variables.iter().copied()).exec().to_string())
    })
}

/// Runs `work` in a forked child that has only these capabilities, and returns its result.
pub fn function(
    name: &str,
    capabilities: &[Capability],
    timeout: Duration,
    work: impl FnOnce() -> Result<String>,
) -> Result<String> {
    let output = run(capabilities, timeout, work)?;
    match output.code {
        Some(0) => Ok(output.text),
        Some(FAILED) => Err(format!("{name}: {}", output.excerpt())),
        _ => Err(output.describe(name)),
    }
}

fn run(
    capabilities: &[Capability],
    timeout: Duration,
    work: impl FnOnce() -> Result<String>,
) -> Result<Output> {
    let (reader, writer) = std::io::pipe().map_err(because("cannot make a pipe"))?;
    fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))
        .map_err(because("cannot set up a pipe"))?;
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    let ended = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), flags)
        .map_err(because("cannot watch a child"))?;
    let parent = getpid();
    let Some(child) = sys::fork().map_err(because("cannot fork"))? else {
        let result = catch_unwind(AssertUnwindSafe(|| {
            confine(parent, &writer, capabilities).and_then(|()| work())
        }));
        let (status, text) = match result {
            Ok(Ok(text)) => (0, text),
            Ok(Err(text)) => (FAILED, text),
            Err(_) => (FAILED, String::new()),
        };
        let _ = std::io::stderr().write_all(text.as_bytes());
        sys::exit_now(status);
    };
    // Our copy of the writer stays open, so `poll` reports the pipe only when it has data.
    Ok(collect(child, reader, &ended, Instant::now() + timeout))
}

/// Sets up a new child: its stdio, its session, its capabilities and its signals.
fn confine(parent: Pid, output: &PipeWriter, capabilities: &[Capability]) -> Result {
    let null = File::open("/dev/null").map_err(because("cannot open /dev/null"))?;
    dup2_stdin(null)
        .and(dup2_stdout(output))
        .and(dup2_stderr(output))
        .map_err(because("cannot set stdio"))?;
    sys::close_descriptors_but(&[]).map_err(because("cannot close descriptors"))?;
    setsid().map_err(because("cannot start a session"))?;
    privilege::use_only(capabilities)?;
    // If the helper is killed, its child must not finish a change after another helper has undone
    // it.
    die_with(parent)?;
    SigSet::empty()
        .thread_set_mask()
        .map_err(because("cannot unblock signals"))
}

/// Has the kernel kill this process when `parent` dies. A change of capabilities can cancel that,
/// so call this after the last one.
pub fn die_with(parent: Pid) -> Result {
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL).map_err(because("cannot follow the parent"))?;
    if getppid() == parent {
        Ok(())
    } else {
        Err("the parent is gone".into())
    }
}

/// Reads the child's output until it exits or the deadline passes, then kills its process group.
fn collect(child: Pid, mut reader: PipeReader, ended: &SignalFd, deadline: Instant) -> Output {
    let mut bytes = Vec::new();
    let code = loop {
        // The child is not reaped here, so that its pid still names its process group for the kill
        // below.
        let status = waitid(
            Id::Pid(child),
            WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT,
        );
        let _ = (&mut reader)
            .take((MAX_OUTPUT - bytes.len()) as u64)
            .read_to_end(&mut bytes);
        let left = deadline.saturating_duration_since(Instant::now());
        match status {
            _ if bytes.len() == MAX_OUTPUT => break None,
            Ok(WaitStatus::Exited(_, code)) => break Some(code),
            Ok(WaitStatus::StillAlive) if !left.is_zero() => {}
            _ => break None,
        }
        let mut fds = [reader.as_fd(), ended.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let _ = poll(
            &mut fds,
            PollTimeout::try_from(left).unwrap_or(PollTimeout::MAX),
        );
        let _ = ended.read_signal();
    };
    let _ = (killpg(child, Signal::SIGKILL), kill(child, Signal::SIGKILL));
    // A child that is stuck in a driver may never exit, so this does not wait.
    let _ = waitpid(child, Some(WaitPidFlag::WNOHANG));
    Output {
        code,
        text: String::from_utf8_lossy(&bytes).into(),
    }
}
