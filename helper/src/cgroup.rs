//! Leaves the caller's cgroups, so that their owner can neither freeze nor kill us.

use crate::{Result, because};
use slurm_nsys_protocol::step::cgroups;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

pub fn own() -> Result<String> {
    let bytes = fs::read("/proc/self/cgroup").map_err(because("cannot read /proc/self/cgroup"))?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn mount_point(hierarchy: &str) -> PathBuf {
    let base = Path::new("/sys/fs/cgroup");
    match hierarchy {
        "" if base.join("cgroup.controllers").exists() => base.into(),
        "" => base.join("unified"),
        name => base.join(name.trim_start_matches("name=")),
    }
}

/// The file that tells whether the cgroup that we are in now is frozen.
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

pub fn leave() -> Result {
    // The root of a cgroup v2 namespace takes no processes; its init's cgroup does.
    let places = ["/", "/init.scope"];
    for (hierarchy, _) in cgroups(&own()?).filter(|(_, path)| !places.contains(path)) {
        let enter = |place: &&str| {
            let door = mount_point(hierarchy)
                .join(&place[1..])
                .join("cgroup.procs");
            File::options()
                .write(true)
                .open(door)
                .and_then(|mut door| door.write_all(b"0"))
                .is_ok()
        };
        places.iter().any(enter);
    }
    // Only these two can freeze or kill. Others may not be mounted.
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
