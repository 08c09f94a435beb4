//! The phases that run on the host: the build, and the way into the namespaces.

use crate::cgroup::Cgroup;
use crate::{Options, cache, process, stage, vm};
use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// The part of the staged tree that is not installed. The VM's boot unit runs what is in it.
pub const OWN: &str = ".guest";

/// As the caller: installs the tree into a directory, then goes on as root.
pub fn build(options: &Options) -> Result<u8> {
    let tree = PathBuf::from(env::var_os("SLURM_NSYS_TREE").context("start me as tests/cluster")?);
    // It holds a setuid program, which is not for the host's users.
    let private = fs::Permissions::from_mode(0o700);
    let staged = tempfile::Builder::new()
        .prefix("staged-")
        .permissions(private)
        .tempdir_in(tree.join("target"))?;
    // A build beside us may replace this program before the later phases start it.
    let copy = staged.path().join(OWN).join("cluster");
    fs::create_dir(staged.path().join(OWN))?;
    fs::copy("/proc/self/exe", &copy)?;
    if !options.download_only {
        stage::fill(options, &tree, staged.path())?;
    }

    let mut words = process::own_command_line(&[
        "--phase=host".into(),
        "--staged".into(),
        staged.path().into(),
    ])?;
    words[0] = copy.into();
    if !nix::unistd::geteuid().is_root() {
        // PATH finds micromamba; the others reach the cluster's command or a proxy.
        let kept = [
            "PATH",
            "CI",
            "SOAK_SEED",
            "SOAK_STEP",
            "ACCURACY_SEED",
            "TERM",
            "http_proxy",
            "https_proxy",
        ];
        let kept = kept
            .iter()
            .filter_map(|name| Some(format!("{name}={}", env::var(name).ok()?).into()));
        let prompt = "[sudo] the throw-away cluster needs root. Password for %p: ";
        words.splice(
            0..0,
            ["sudo", "-p", prompt, "env"]
                .map(Into::into)
                .into_iter()
                .chain(kept),
        );
    }
    process::run_until_stopped(dying_with_us("TERM").args(words), Signal::SIGTERM)
}

/// The start of a command that gets this signal if we are killed.
pub fn dying_with_us(signal: &str) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", signal]);
    command
}

/// As root: fetches what is missing, and starts the cluster in a cgroup and namespaces of its own.
pub fn run(options: &Options) -> Result<u8> {
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    cache::fetch_all(options)?;
    if options.download_only {
        return Ok(0);
    }
    if options.vm {
        return vm::run(options);
    }
    let cgroup = Cgroup::create()?;
    let mut command = dying_with_us("KILL");
    command
        .args([
            "sh",
            "-c",
            r#"echo $$ >"$0" && exec unshare -mnupiCf --kill-child "$@""#,
        ])
        .arg(cgroup.door());
    process::run_until_stopped(
        command.args(process::own_command_line(&["--phase=inside".into()])?),
        Signal::SIGKILL,
    )
}
