//! The cluster's accounts and configuration.

use crate::{Options, cgroup};
use anyhow::Result;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;

pub const NODES: [&str; 2] = ["n1", "n2"];
pub const ADDRESS: &str = "10.77.0.1";
pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Where `--carry` puts its program, below the root.
pub const CARRIED: &str = "usr/bin/carried";

pub fn folder(path: impl AsRef<Path>, mode: u32) -> Result<()> {
    fs::create_dir_all(&path)?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(mode))?)
}

fn append(path: &str, text: &str) -> Result<()> {
    Ok(File::options().append(true).create(true).open(path)?.write_all(text.as_bytes())?)
}

pub fn write_all(options: &Options) -> Result<()> {
    for (name, id) in [("user1", 2001), ("user2", 2002)] {
        append("/etc/passwd", &format!("{name}:x:{id}:{id}::/home/{name}:/bin/bash\n"))?;
        append("/etc/shadow", &format!("{name}:*:20000::::::\n"))?;
        append("/etc/group", &format!("{name}:x:{id}:\n"))?;
        folder(format!("/home/{name}"), 0o755)?;
        chown(format!("/home/{name}"), Some(id), Some(id))?;
    }
    append("/etc/group", "profilers:x:2100:user1\n")?;
    fs::write("/etc/hosts", format!("127.0.0.1 localhost\n{ADDRESS} login {}\n", NODES.join(" ")))?;
    fs::write("/etc/resolv.conf", "")?;
    fs::write("/etc/nsswitch.conf", "passwd: files\ngroup: files\nshadow: files\nhosts: files\n")?;
    symlink("/opt/nsys/bin/nsys", "/usr/local/bin/nsys")?;
    if Path::new("/opt/conda").exists() {
        symlink("/opt/conda/bin/julia", "/usr/local/bin/julia")?;
    }

    let mut key = [0; 128];
    File::open("/dev/urandom")?.read_exact(&mut key)?;
    fs::write("/etc/munge/munge.key", key)?;
    folder("/run/munge", 0o755)?;

    fs::write("/etc/slurm/slurm.conf", include_str!("slurm.conf"))?;
    let cgroups =
        if cgroup::is_unified() { "CgroupPlugin=cgroup/v2\nIgnoreSystemd=yes\n" } else { "CgroupPlugin=cgroup/v1\n" };
    fs::write("/etc/slurm/cgroup.conf", cgroups)?;
    folder("/etc/slurm/plugstack.conf.d", 0o755)?;
    fs::write("/etc/slurm/plugstack.conf", "include /etc/slurm/plugstack.conf.d/*.conf\n")?;
    fs::copy("/usr/share/slurm-nsys/plugstack.conf", "/etc/slurm/plugstack.conf.d/nsys.conf")?;

    let level = match options.paranoid {
        Some(level) => format!("{level}\n"),
        None => fs::read_to_string(crate::mounts::PARANOID)?,
    };
    for host in NODES.iter().chain(&["login"]) {
        folder(format!("/nodes/{host}/tmp"), 0o1777)?;
        folder(format!("/nodes/{host}/run"), 0o755)?;
        fs::write(format!("/nodes/{host}/paranoid"), &level)?;
    }
    Ok(())
}
