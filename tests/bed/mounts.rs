//! The cluster's file systems. All that is written lies in memory, and goes with the namespace.

use crate::{Options, cache, cgroup, process};
use anyhow::{Context, Result};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

/// An empty folder in the cache. Each run mounts over it in its own namespace.
pub const MOUNT_POINT: &str = "mnt";
pub const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";

pub fn new_fs(kind: &str, target: impl AsRef<Path>, data: &str) -> Result<()> {
    let target = target.as_ref();
    fs::create_dir_all(target)?;
    mount(Some(kind), target, Some(kind), MsFlags::empty(), Some(data))
        .with_context(|| format!("cannot mount {kind} on {}", target.display()))
}

pub fn bind(source: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
    let (source, target) = (source.as_ref(), target.as_ref());
    if source.is_dir() {
        fs::create_dir_all(target)?;
    } else if !target.exists() {
        File::create(target)?;
    }
    mount(
        Some(source),
        target,
        None::<&str>,
        MsFlags::MS_BIND,
        None::<&str>,
    )
    .with_context(|| format!("cannot bind {} to {}", source.display(), target.display()))
}

fn bind_read_only(source: impl AsRef<Path>, target: &str) -> Result<()> {
    bind(source, target)?;
    let flags = MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY;
    Ok(mount(
        None::<&str>,
        target,
        None::<&str>,
        flags,
        None::<&str>,
    )?)
}

/// Builds the cluster's root and moves into it.
pub fn enter(options: &Options) -> Result<()> {
    let (cache, staged) = (
        options.cache.canonicalize()?,
        options.staged.canonicalize()?,
    );
    let memory = cache.join(MOUNT_POINT);
    new_fs("tmpfs", &memory, "mode=755")?;
    std::env::set_current_dir(&memory)?;
    fs::create_dir("upper")?;
    fs::create_dir("work")?;
    let layers = [cache::root(options)]
        .into_iter()
        .chain(cache::rpm(options));
    let lower = std::env::join_paths(layers.map(|layer| layer.path(&cache)))?;
    new_fs(
        "overlay",
        "root",
        &format!("lowerdir={},upperdir=upper,workdir=work", lower.display()),
    )?;
    std::env::set_current_dir("root")?;

    install(&staged)?;
    bind_read_only(cache::nsys(options).path(&cache), "opt/nsys")?;
    if let Some(tools) = cache::tools(options) {
        bind_read_only(tools.path(&cache), "opt/conda")?;
    }
    if let Some(cuda) = cache::cuda(options) {
        bind_read_only(cuda.path(&cache), "opt/cuda")?;
    }
    if let Some(torch) = cache::torch(options) {
        bind_read_only(torch.path(&cache), "opt/torch")?;
    }
    devices()?;
    kernel_views()?;

    nix::unistd::pivot_root(".", ".")?;
    umount2(".", MntFlags::MNT_DETACH)?;
    Ok(std::env::set_current_dir("/")?)
}

/// Copies the staged tree into the working folder. Root owns the files, and the caller's umask does
/// not show.
pub fn install(staged: &Path) -> Result<()> {
    let pack = format!(
        r#"tar -C "$0" -c --exclude={} --mode=go-w,a+rX ."#,
        crate::host::OWN
    );
    // Without -P, tar revisits the directories of absolute links, and fails if the overlay has given
    // one a new inode number since.
    let unpack = "tar -xpP --no-same-owner --no-overwrite-dir --keep-directory-symlink \
                  --warning=no-timestamp";
    process::run(
        Command::new("sh")
            .args(["-c", &format!("{pack} | {unpack}")])
            .arg(staged),
    )
}

fn devices() -> Result<()> {
    new_fs("tmpfs", "dev", "mode=755")?;
    for name in ["null", "zero", "full", "random", "urandom", "tty"] {
        bind(Path::new("/dev").join(name), Path::new("dev").join(name))?;
    }
    new_fs(
        "devpts",
        "dev/pts",
        "newinstance,ptmxmode=666,mode=620,gid=5",
    )?;
    new_fs("tmpfs", "dev/shm", "mode=1777")?;
    symlink("pts/ptmx", "dev/ptmx")?;
    symlink("/proc/self/fd", "dev/fd")?;
    for (fd, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("/proc/self/fd/{fd}"), format!("dev/{name}"))?;
    }
    Ok(())
}

/// /proc/sys and /sys are read-only, so that not even the cluster's root changes the host.
fn kernel_views() -> Result<()> {
    let unified = cgroup::is_unified();
    new_fs("proc", "proc", "")?;
    bind_read_only("proc/sys", "proc/sys")?;
    mount(
        Some("sysfs"),
        "sys",
        Some("sysfs"),
        MsFlags::MS_RDONLY,
        None::<&str>,
    )?;
    if unified {
        // Options here would change those of the host's mount.
        return new_fs("cgroup2", "sys/fs/cgroup", "");
    }
    new_fs("tmpfs", "sys/fs/cgroup", "mode=755")?;
    new_fs("cgroup", "sys/fs/cgroup/freezer", "freezer")
}
