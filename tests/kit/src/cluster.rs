//! A one-node Slurm that lives in the kit's folder, and listens on the loopback interface alone.

use crate::journal::last_lines;
use crate::machine::Account;
use crate::shell::{POLL, Process, Shell};
use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

const NODE: &str = "gpu-kit";
const START_TIMEOUT: Duration = Duration::from_secs(10);

/// Dropping it stops the daemons, the last started first.
pub struct Cluster {
    daemons: Vec<Process>,
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.daemons.reverse();
    }
}

impl Cluster {
    /// Starts the daemons, and sees that a step of the user's reaches the plugin and the runner.
    ///
    /// `name` starts the names of the logs. With `gpu_file`, Slurm manages that GPU, and `options` ask for it.
    pub fn start(
        kit: &Path,
        shell: &mut Shell,
        name: &str,
        gpu_file: Option<&Path>,
        user: Account,
        options: &[&str],
    ) -> Result<Cluster> {
        let folder = kit.join(name);
        let [controller_port, node_port] = configure(kit, &folder, gpu_file)?;
        shell
            .environment
            .insert("SLURM_CONF", folder.join("slurm.conf").into());
        let file = |name: &str| folder.join(name).display().to_string();
        let listens = |port| {
            move || TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), POLL).is_ok()
        };

        let mut cluster = Cluster {
            daemons: Vec::new(),
        };
        let files = [
            ("socket", "munge"),
            ("key-file", "key"),
            ("pid-file", "munge.pid"),
            ("seed-file", "seed"),
        ];
        let files = files.map(|(flag, name)| format!("--{flag}={}", file(name)));
        let munged = [
            ["munged", "--foreground", "--force"].as_slice(),
            &files.each_ref().map(String::as_str),
        ]
        .concat();
        cluster.add(shell, name, &munged, || folder.join("munge").exists())?;
        cluster.add(shell, name, &["slurmctld", "-D"], listens(controller_port))?;
        let stepd = kit.join("slurm/bin/slurmstepd").display().to_string();
        cluster.add(
            shell,
            name,
            &["slurmd", "-D", "-N", NODE, "-d", &stepd],
            listens(node_port),
        )?;

        let (probe, reports) = (format!("{name}-probe"), file("probe"));
        fs::create_dir(&reports)
            .and_then(|()| std::os::unix::fs::chown(&reports, Some(user.uid), None))?;
        let output = format!("--nsys-output={reports}");
        shell.run(
            &probe,
            user,
            30,
            &[
                &["srun", "--nsys=nvtx", "--nsys-sample=none", &output],
                options,
                &["true"],
            ]
            .concat(),
        );
        ensure!(
            Path::new(&reports).join("rank0000.json").exists(),
            "a first step left no manifest (\"{}\"), and slurmd's log ends \"{}\"",
            last_lines(&shell.results, &probe),
            last_lines(&shell.results, &format!("{name}-slurmd"))
        );
        Ok(cluster)
    }

    fn add(
        &mut self,
        shell: &Shell,
        name: &str,
        words: &[&str],
        is_up: impl Fn() -> bool,
    ) -> Result<()> {
        let (daemon, start) = (words[0], Instant::now());
        let log = format!("{name}-{daemon}");
        let mut process = shell
            .start(&log, Account::ROOT, words)
            .with_context(|| format!("cannot run {daemon}"))?;
        while !is_up() {
            if process.has_ended() || start.elapsed() > START_TIMEOUT {
                bail!(
                    "{daemon} did not come up (\"{}\")",
                    last_lines(&shell.results, &log)
                );
            }
            std::thread::sleep(POLL);
        }
        self.daemons.push(process);
        Ok(())
    }
}

/// Writes the cluster's files, and gives the ports of slurmctld and slurmd.
fn configure(kit: &Path, folder: &Path, gpu_file: Option<&Path>) -> Result<[u16; 2]> {
    let listen =
        || TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen on 127.0.0.1");
    let free = [listen()?, listen()?];
    let ports = [free[0].local_addr()?.port(), free[1].local_addr()?.port()];

    fs::create_dir(folder)?;
    let mut key = [0; 128];
    File::open("/dev/urandom")?.read_exact(&mut key)?;
    File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(folder.join("key"))?
        .write_all(&key)?;

    let (kit, own, cpus) = (
        kit.display(),
        folder.display(),
        std::thread::available_parallelism()?,
    );
    let mut lines = vec![
        include_str!("slurm.conf").into(),
        format!("PluginDir={kit}/slurm/plugins"),
        format!("AuthInfo=socket={own}/munge"),
        format!("StateSaveLocation={own}/state"),
        format!("SlurmdSpoolDir={own}/spool"),
        format!("SlurmctldPidFile={own}/slurmctld.pid"),
        format!("SlurmdPidFile={own}/slurmd.pid"),
        format!("SlurmctldPort={}", ports[0]),
        format!("SlurmdPort={}", ports[1]),
        format!(
            "NodeName={NODE} NodeAddr=127.0.0.1 CPUs={cpus}{}",
            if gpu_file.is_some() {
                " Gres=gpu:1"
            } else {
                ""
            }
        ),
    ];
    if let Some(file) = gpu_file {
        lines.push("GresTypes=gpu".into());
        fs::write(
            folder.join("gres.conf"),
            format!("AutoDetect=off\nName=gpu File={}\n", file.display()),
        )?;
    }
    fs::write(folder.join("slurm.conf"), lines.join("\n") + "\n")?;
    fs::write(folder.join("cgroup.conf"), "CgroupPlugin=disabled\n")?;
    fs::write(
        folder.join("plugstack.conf"),
        format!("optional {kit}/usr/lib/slurm-nsys/spank_nsys.so\n"),
    )?;
    Ok(ports)
}
