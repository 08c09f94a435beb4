//! The first process of the cluster's namespaces. When it returns, the kernel ends all others.

use crate::files::CARRIED;
use crate::{Options, daemons, files, mounts};
use anyhow::{Context, Result};
use nix::sys::wait::{WaitStatus, wait};
use std::fs::File;
use std::io::{IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;

/// What the user asked to run.
pub fn command(options: &Options, has_terminal: bool) -> Command {
    let (user, home) = if options.root {
        ("root", "/root")
    } else {
        ("user1", "/home/user1")
    };
    let mut command = daemons::command(&[
        "setpriv",
        "--init-groups",
        "--reuid",
        user,
        "--regid",
        user,
        "--",
    ]);
    match options.command.split_first() {
        Some((_, rest)) if options.carry => command.arg(Path::new("/").join(CARRIED)).args(rest),
        Some(_) => command.args(&options.command),
        // Job control needs a terminal whose process groups are all in this namespace.
        None if has_terminal => command.args(["script", "-qec", "bash", "/dev/null"]),
        None => command.arg("bash"),
    };
    command
        .current_dir(home)
        .envs([("HOME", home), ("USER", user), ("LOGNAME", user)]);
    command.envs([("SHELL", "/bin/bash"), ("LANG", "C.UTF-8")]);
    command.envs(std::env::vars_os().filter(|(name, _)| {
        ["TERM", "CI", "SOAK_SEED", "SOAK_STEP", "ACCURACY_SEED"]
            .iter()
            .any(|kept| name == kept)
    }));
    command
}

/// Keeps what is sent to /dev/log in /var/log/syslog.
fn start_syslog() -> Result<()> {
    let (socket, mut log) = (
        UnixDatagram::bind("/dev/log")?,
        File::options()
            .append(true)
            .create(true)
            .open("/var/log/syslog")?,
    );
    std::fs::set_permissions("/dev/log", PermissionsExt::from_mode(0o666))?;
    std::thread::spawn(move || {
        let mut line = [0; 65536];
        while let Ok(length) = socket.recv(&mut line) {
            let _ = log.write_all(&[line[..length].trim_ascii_end(), b"\n"].concat());
        }
    });
    Ok(())
}

pub fn run(options: &Options) -> Result<u8> {
    mounts::enter(options)?;
    files::write_all(options)?;
    start_syslog()?;
    daemons::start(options)?;
    daemons::become_host("login")?;

    let child = command(options, std::io::stdin().is_terminal())
        .spawn()
        .context("cannot start the command")?
        .id() as i32;
    loop {
        match wait() {
            Ok(WaitStatus::Exited(pid, code)) if pid.as_raw() == child => return Ok(code as u8),
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid.as_raw() == child => {
                return Ok(128 + signal as u8);
            }
            Err(nix::Error::ECHILD) => anyhow::bail!("the command's status was lost"),
            _ => {}
        }
    }
}
