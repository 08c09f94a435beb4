//! Moves the helper out of the job's cgroups, through which it could be frozen or killed.

use crate::error::{Result, because};
use slurm_nsys_protocol::step::cgroups;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

/// Returns the text of `/proc/self/cgroup`.
pub fn own() -> Result<String> {
    let bytes = fs::read("/proc/self/cgroup").map_err(because("cannot read /proc/self/cgroup"))?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// Returns where a hierarchy is mounted. The empty name stands for cgroup v2.
fn mount_point(hierarchy: &str) -> PathBuf {
    let base = Path::new("/sys/fs/cgroup");
    match hierarchy {
        "" if base.join("cgroup.controllers").exists() => base.into(),
        "" => base.join("unified"),
        name => base.join(name.trim_start_matches("name=")),
    }
}

/// Returns the file that tells whether our current cgroup is frozen.
pub fn freezer(hierarchy: &str) -> Option<PathBuf> {
    let own = own().ok()?;
    let (_, path) = cgroups(&own).find(|(name, _)| *name == hierarchy)?;
    let file = if hierarchy.is_empty() {
        "cgroup.events"
    } else {
        "freezer.state"
    };
    Some(
        mount_point(hierarchy)
            .join(path.trim_start_matches('/'))
            .join(file),
    )
}

pub fn is_frozen(freezer: &Path) -> bool {
    fs::read_to_string(freezer).is_ok_and(|text| {
        text.lines()
            .any(|line| ["FROZEN", "FREEZING", "frozen 1"].contains(&line))
    })
}

/// Moves this process to the top of each hierarchy, and checks that it has got there.
pub fn leave() -> Result {
    // Inside a cgroup v2 namespace the root takes no processes, but the cgroup of its init does.
    let places = ["/", "/init.scope"];
    for (hierarchy, _) in cgroups(&own()?).filter(|(_, path)| !places.contains(path)) {
        for place in places {
            let procs = mount_point(hierarchy)
                .join(&place[1..])
                .join("cgroup.procs");
            let moved = File::options()
                .write(true)
                .open(procs)
                .and_then(|mut procs| procs.write_all(b"0"));
            if moved.is_ok() {
                break;
            }
        }
    }
    // Only cgroup v2 and the v1 freezer can freeze or kill us, so a failure elsewhere is harmless.
    let holds_us = |(hierarchy, path): (&str, &str)| {
        ["", "freezer"].contains(&hierarchy)
            && !places.contains(&path)
            && mount_point(hierarchy).exists()
    };
    if cgroups(&own()?).any(holds_us) {
        Err("the helper cannot leave the job's cgroup".into())
    } else {
        Ok(())
    }
}
