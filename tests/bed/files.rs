//! The cluster's accounts and configuration.

use crate::{Options, cgroup, gpus};
use anyhow::Result;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;

pub const ADDRESS: &str = "10.77.0.1";
pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Where `--carry` puts its program, below the root.
pub const CARRIED: &str = "usr/bin/carried";

pub fn nodes(options: &Options) -> &'static [&'static str] {
    if options.vm { &["n1"] } else { &["n1", "n2"] }
}

pub fn folder(path: impl AsRef<Path>, mode: u32) -> Result<()> {
    fs::create_dir_all(&path)?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(mode))?)
}

fn append(path: &str, text: &str) -> Result<()> {
    Ok(File::options()
        .append(true)
        .create(true)
        .open(path)?
        .write_all(text.as_bytes())?)
}

pub fn write_all(options: &Options) -> Result<()> {
    for (name, id) in [("user1", 2001), ("user2", 2002)] {
        append(
            "/etc/passwd",
            &format!("{name}:x:{id}:{id}::/home/{name}:/bin/bash\n"),
        )?;
        append("/etc/shadow", &format!("{name}:*:20000::::::\n"))?;
        append("/etc/group", &format!("{name}:x:{id}:\n"))?;
        folder(format!("/home/{name}"), 0o755)?;
        chown(format!("/home/{name}"), Some(id), Some(id))?;
    }
    append("/etc/group", "profilers:x:2100:user1\n")?;
    fs::write(
        "/etc/hosts",
        format!(
            "127.0.0.1 localhost\n{ADDRESS} login {}\n",
            nodes(options).join(" ")
        ),
    )?;
    let _ = fs::remove_file("/etc/resolv.conf");
    fs::write("/etc/resolv.conf", "")?;
    fs::write(
        "/etc/nsswitch.conf",
        "passwd: files\ngroup: files\nshadow: files\nhosts: files\n",
    )?;
    symlink("/opt/nsys/bin/nsys", "/usr/local/bin/nsys")?;
    if Path::new("/opt/conda").exists() {
        symlink("/opt/conda/bin/julia", "/usr/local/bin/julia")?;
        symlink("/opt/conda/bin/apptainer", "/usr/local/bin/apptainer")?;
    }
    if options.cuda {
        fs::write("/etc/ld.so.conf.d/cuda.conf", "/opt/cuda\n")?;
        crate::process::run(&mut crate::daemons::command(&["ldconfig", "-X"]))?;
    }

    let mut key = [0; 128];
    File::open("/dev/urandom")?.read_exact(&mut key)?;
    fs::write("/etc/munge/munge.key", key)?;
    folder("/run/munge", 0o755)?;

    let mut conf = include_str!("slurm.conf").to_owned();
    if options.vm {
        conf = conf
            .replace("SlurmctldHost=login", "SlurmctldHost=n1")
            .replace("NodeName=n2", "#");
    }
    fs::write("/etc/slurm/slurm.conf", conf)?;
    let cgroups = match (options.vm, cgroup::is_unified()) {
        (true, _) => "CgroupPlugin=cgroup/v2\n",
        (false, true) => "CgroupPlugin=cgroup/v2\nIgnoreSystemd=yes\n",
        (false, false) => "CgroupPlugin=cgroup/v1\n",
    };
    fs::write("/etc/slurm/cgroup.conf", cgroups)?;
    folder("/etc/slurm/plugstack.conf.d", 0o755)?;
    fs::write(
        "/etc/slurm/plugstack.conf",
        "include /etc/slurm/plugstack.conf.d/*.conf\n",
    )?;
    fs::copy(
        "/usr/share/slurm-nsys/plugstack.conf",
        "/etc/slurm/plugstack.conf.d/nsys.conf",
    )?;

    let level = match options.paranoid {
        Some(level) => format!("{level}\n"),
        None => fs::read_to_string(crate::mounts::PARANOID)?,
    };
    if let Some(model) = &options.gpus {
        for node in nodes(options) {
            gpus::create(node, model)?;
        }
    }
    if options.vm {
        folder("/nodes/n1", 0o755)?;
        for (name, real) in [
            ("tmp", "/tmp"),
            ("run", "/run/slurm-nsys"),
            ("paranoid", crate::mounts::PARANOID),
        ] {
            symlink(real, Path::new("/nodes/n1").join(name))?;
        }
        return Ok(fs::write(crate::mounts::PARANOID, level)?);
    }
    for host in nodes(options).iter().chain(&["login"]) {
        folder(format!("/nodes/{host}/tmp"), 0o1777)?;
        folder(format!("/nodes/{host}/run"), 0o755)?;
        fs::write(format!("/nodes/{host}/paranoid"), &level)?;
    }
    Ok(())
}
