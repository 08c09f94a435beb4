//! The network, munge, slurmctld and each node's slurmd.

use crate::files::{ADDRESS, PATH, nodes};
use crate::process::{run, wait_until};
use crate::{Options, cgroup, gpus, mounts};
use anyhow::{Result, anyhow, bail};
use nix::sched::{CloneFlags, unshare};
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(120);

pub fn command(words: &[&str]) -> Command {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).env_clear().env("PATH", PATH);
    command
}

/// In a session of its own, out of reach of Ctrl-C. It ends with the pid namespace.
fn daemon(words: &[&str]) -> Result<()> {
    let log = File::options()
        .append(true)
        .create(true)
        .open("/var/log/slurm/daemons.log")?;
    command(&["setsid"])
        .args(words)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .spawn()?;
    Ok(())
}

/// Gives the calling thread the name and the private files of a host.
pub fn become_host(host: &str) -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUTS)?;
    nix::unistd::sethostname(host)?;
    mounts::bind(format!("/nodes/{host}/tmp"), "/tmp")?;
    mounts::bind(format!("/nodes/{host}/run"), "/run/slurm-nsys")?;
    gpus::attach(host)?;
    mounts::bind(format!("/nodes/{host}/paranoid"), mounts::PARANOID)
}

/// cgroup v2 lets a cgroup have processes or controllers for its children, not both.
fn prepare_unified_cgroups() -> Result<()> {
    let root = Path::new("/sys/fs/cgroup");
    fs::create_dir(root.join("init.scope"))?;
    fs::write(root.join("init.scope/cgroup.procs"), "0")?;
    fs::create_dir(root.join("system.slice"))?;
    Ok(())
}

pub fn start(options: &Options) -> Result<()> {
    // Slurm resolves no name at all while loopback is the only interface.
    let network = format!(
        "ip link set lo up && ip link add eth0 type veth peer name eth1 && \
         ip address add {ADDRESS}/24 dev eth0 && ip link set eth0 up && ip link set eth1 up"
    );
    run(&mut command(&["sh", "-c", &network]))?;
    if options.no_slurm {
        return Ok(());
    }
    if cgroup::is_unified() && !options.vm {
        prepare_unified_cgroups()?;
    }
    daemon(&["munged", "--foreground", "--force"])?;
    expect("munged", || Path::new("/run/munge/munge.socket.2").exists())?;
    nix::unistd::sethostname(if options.vm { "n1" } else { "login" })?;
    daemon(&["slurmctld", "-D"])?;
    // A slurmd or a client that comes too early waits a second or more before it tries again.
    expect("slurmctld", || {
        std::net::TcpStream::connect((ADDRESS, 6817)).is_ok()
    })?;
    if options.vm {
        run(&mut command(&[
            "sh",
            "-c",
            "systemctl daemon-reload && systemctl start slurmd slurm-nsys-reap.timer",
        ]))?;
    }
    for &node in nodes(options).iter().filter(|_| !options.vm) {
        let start = move || become_host(node).and_then(|()| daemon(&["slurmd", "-D", "-N", node]));
        std::thread::spawn(start)
            .join()
            .map_err(|_| anyhow!("cannot start {node}"))??;
    }
    // On cgroup v2, a starting slurmd moves our processes to another cgroup, and fails if one of
    // them exits meanwhile. So no sinfo runs before it has written its pid file.
    for node in nodes(options).iter().filter(|_| !options.vm) {
        let pid_file = format!("/run/slurmd-{node}.pid");
        expect(node, || Path::new(&pid_file).exists())?;
    }
    expect("the nodes", || {
        let idle = command(&[
            "timeout", "-k", "1", "10", "sinfo", "-hN", "-p", "main", "-o", "%t",
        ])
        .output();
        idle.is_ok_and(|idle| idle.stdout == "idle\n".repeat(nodes(options).len()).as_bytes())
    })
}

fn expect(what: &str, is_up: impl FnMut() -> bool) -> Result<()> {
    if !wait_until(PATIENCE, is_up) {
        run(&mut command(&[
            "sh",
            "-c",
            "tail -n 15 /var/log/slurm/*.log",
        ]))?;
        bail!("{what} did not come up");
    }
    Ok(())
}
