//! The first process of the cluster's namespaces. When it returns, the kernel ends all others.

use crate::files::CARRIED;
use crate::{Options, daemons, files, mounts};
use anyhow::{Context, Result};
use nix::sys::wait::{WaitStatus, wait};
use std::io::IsTerminal;
use std::path::Path;

pub fn run(options: &Options) -> Result<u8> {
    mounts::enter(options)?;
    files::write_all(options)?;
    daemons::start()?;
    daemons::become_host("login")?;

    let (user, home) = if options.root { ("root", "/root") } else { ("user1", "/home/user1") };
    let mut command = daemons::command(&["setpriv", "--init-groups", "--reuid", user, "--regid", user, "--"]);
    match options.command.split_first() {
        Some((_, rest)) if options.carry => command.arg(Path::new("/").join(CARRIED)).args(rest),
        Some(_) => command.args(&options.command),
        // Job control needs a terminal whose process groups are all in this namespace.
        None if std::io::stdin().is_terminal() => command.args(["script", "-qec", "bash", "/dev/null"]),
        None => command.arg("bash"),
    };
    command.current_dir(home).envs([("HOME", home), ("USER", user), ("LOGNAME", user)]);
    command.envs([("SHELL", "/bin/bash"), ("LANG", "C.UTF-8")]);
    command.envs(std::env::vars_os().filter(|(name, _)| name == "TERM" || name == "CI"));
    let child = command.spawn().context("cannot start the command")?.id() as i32;
    loop {
        match wait() {
            Ok(WaitStatus::Exited(pid, code)) if pid.as_raw() == child => return Ok(code as u8),
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid.as_raw() == child => return Ok(128 + signal as u8),
            Err(nix::Error::ECHILD) => anyhow::bail!("the command's status was lost"),
            _ => {}
        }
    }
}
