//! The cgroup made for one run. Slurm's own cgroups all lie below it.

use crate::process::wait_until;
use anyhow::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

const PREFIX: &str = "slurm-nsys-test-";

/// Whether the host has cgroup v2 alone. Otherwise only its v1 freezer is used.
pub fn is_unified() -> bool {
    Path::new("/sys/fs/cgroup/cgroup.controllers").exists()
}

/// Dropping it removes it.
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn create() -> Result<Cgroup> {
        let parent = Path::new(if is_unified() {
            "/sys/fs/cgroup"
        } else {
            "/sys/fs/cgroup/freezer"
        });
        remove_abandoned(parent);
        let path = parent.join(format!("{PREFIX}{}", std::process::id()));
        fs::create_dir(&path)
            .with_context(|| format!("cannot create the cgroup {}", path.display()))?;
        Ok(Cgroup(path))
    }

    /// Writing a pid here moves that process in.
    pub fn door(&self) -> PathBuf {
        self.0.join("cgroup.procs")
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if !wait_until(Duration::from_secs(20), || remove(&self.0)) {
            eprintln!(
                "cluster: {} is still in use; the next run removes it",
                self.0.display()
            );
        }
    }
}

/// Those of runs that were killed outright.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let owner = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
        if owner.is_some_and(|pid| !Path::new("/proc").join(pid).exists()) {
            remove(&entry.path());
        }
    }
}

fn remove(cgroup: &Path) -> bool {
    // A process that v1 has frozen cannot die.
    if !is_unified() {
        let _ = fs::write(cgroup.join("freezer.state"), "THAWED");
    }
    for entry in fs::read_dir(cgroup)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.path().is_dir())
    {
        remove(&entry.path());
    }
    fs::remove_dir(cgroup).is_ok() || !cgroup.exists()
}
