//! Starting and waiting for other programs.

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

/// Runs a step of the set-up. It leaves stdin and stdout to the user's command.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command
        .stdin(Stdio::null())
        .stdout(std::io::stderr())
        .status();
    let status = status.with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(status.success(), "{command:?} failed: {status}");
    Ok(())
}

/// As a shell would report it.
pub fn shell_status(status: ExitStatus) -> u8 {
    status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .unwrap_or(1) as u8
}

/// This program's command line for a later phase: `extra` overrides the options given.
pub fn own_command_line(extra: &[OsString]) -> Result<Vec<OsString>> {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    words[0] = std::env::current_exe()?.into();
    let at = words
        .iter()
        .position(|word| word == "--")
        .unwrap_or(words.len());
    words.splice(at..at, extra.iter().cloned());
    Ok(words)
}

/// Runs the command to its end. If we are told to stop, it gets `stop`, and we still wait
/// for it, so that the caller can clean up.
pub fn run_until_stopped(command: &mut Command, stop: Signal) -> Result<u8> {
    let signals = SigSet::from_iter([
        Signal::SIGCHLD,
        Signal::SIGINT,
        Signal::SIGTERM,
        Signal::SIGHUP,
        Signal::SIGQUIT,
    ]);
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot start {:?}", command.get_program()))?;
    // After the spawn, since the child would inherit the mask.
    signals.thread_block()?;
    let mut stopped_by = None;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(stopped_by.map_or(shell_status(status), |signal| 128 + signal as u8));
        }
        let signal = signals.wait()?;
        if signal != Signal::SIGCHLD {
            stopped_by = Some(signal);
            let _ = kill(Pid::from_raw(child.id() as i32), stop);
        }
    }
}

pub fn wait_until(limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !done() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(25));
    }
    true
}
