//! Moves the helper out of the job's cgroups, through which it could be frozen or killed, and
//! reads the state of jobs from their cgroups.

use crate::error::{Result, because};
use slurm_nsys_policy::trust;
use slurm_nsys_protocol::step::{StepCgroup, cgroups};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// Returns the text of `/proc/self/cgroup`.
pub fn own() -> Result<String> {
    let bytes = fs::read("/proc/self/cgroup").map_err(because("cannot read /proc/self/cgroup"))?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

static MOUNTS: LazyLock<String> = LazyLock::new(|| {
    String::from_utf8_lossy(&fs::read("/proc/self/mountinfo").unwrap_or_default()).into()
});

/// Lists where the top of a hierarchy is mounted for writing. The empty name stands for cgroup v2.
fn mount_points<'a>(mounts: &'a str, hierarchy: &str) -> impl Iterator<Item = &'a Path> {
    mounts.split('\n').filter_map(move |line| {
        let (mount, file_system) = line.split_once(" - ")?;
        let is_it = match file_system.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => hierarchy.is_empty(),
            ["cgroup", _, options] => hierarchy
                .split(',')
                .all(|name| options.split(',').any(|option| option == name)),
            _ => false,
        };
        let [_, _, _, "/", place, options, ..] = mount.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        (is_it && options.starts_with("rw")).then_some(Path::new(place))
    })
}

/// Returns the directory of the cgroup at this path.
fn directory(hierarchy: &str, path: &str) -> Option<PathBuf> {
    let is_usable =
        |top: &&Path| trust::check_directory(top).is_ok() && top.join("cgroup.procs").exists();
    Some(
        mount_points(&MOUNTS, hierarchy)
            .find(is_usable)?
            .join(path.trim_start_matches('/')),
    )
}

/// Returns the directory of our current cgroup.
pub fn own_directory(hierarchy: &str) -> Option<PathBuf> {
    directory(
        hierarchy,
        cgroups(&own().ok()?)
            .find(|(name, _)| *name == hierarchy)?
            .1,
    )
}

/// Moves this process to the top of each hierarchy, and checks that it has got there. `tracking` is
/// the hierarchy in which Slurm tracks the step.
pub fn leave(tracking: &str) -> Result {
    // Inside a cgroup v2 namespace the root takes no processes, but the cgroup of its init does.
    let places = ["/", "/init.scope"];
    for (hierarchy, _) in cgroups(&own()?).filter(|(_, path)| !places.contains(path)) {
        let enter = |place: PathBuf| {
            File::options()
                .write(true)
                .open(place.join("cgroup.procs"))?
                .write_all(b"0")
        };
        let _ = places
            .iter()
            .filter_map(|place| directory(hierarchy, place))
            .any(|place| enter(place).is_ok());
    }
    // Only cgroup v2 and the v1 freezer can freeze or kill us, so a failure elsewhere is harmless.
    let holds_us = |(hierarchy, path): (&str, &str)| {
        let can_freeze =
            ["", "freezer"].contains(&hierarchy) && directory(hierarchy, path).is_some();
        (hierarchy == tracking || can_freeze) && !places.contains(&path)
    };
    if cgroups(&own()?).any(holds_us) {
        Err("the helper cannot leave the job's cgroup".into())
    } else {
        Ok(())
    }
}

/// Returns whether any job but this one has a process on the node. From Slurm 26.05 on, a job's
/// cgroup is not named after its id, and is known only by the cgroup of one of its steps.
pub fn has_other_jobs(job: u32, step: Option<&StepCgroup>) -> bool {
    let by_step = step.and_then(|step| directory(&step.hierarchy, step.path.rsplit_once('/')?.0));
    let own = by_step.unwrap_or_else(|| format!("job_{job}").into());
    ["", "freezer"]
        .into_iter()
        .filter_map(|hierarchy| directory(hierarchy, "/"))
        .any(|top| has_task(&top, false, &own, MAX_DEPTH))
}

/// Slurm's tasks are at most this far down, even if slurmd runs in a container.
const MAX_DEPTH: u32 = 12;

fn has_task(cgroup: &Path, is_in_step: bool, except: &Path, depth: u32) -> bool {
    if depth == 0 || cgroup.ends_with(except) {
        return false;
    }
    if is_in_step && fs::read(cgroup.join("cgroup.procs")).is_ok_and(|pids| !pids.is_empty()) {
        return true;
    }
    // In a cgroup of their own, users can give any name to the cgroups below.
    if !is_in_step && !cgroup.metadata().is_ok_and(|cgroup| cgroup.uid() == 0) {
        return false;
    }
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .any(|entry| {
            let name = entry.file_name();
            let is_slurmstepd = is_in_step && name == "slurm";
            let is_step = name.as_encoded_bytes().starts_with(b"step_");
            !is_slurmstepd && has_task(&entry.path(), is_in_step || is_step, except, depth - 1)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hierarchy_is_found_wherever_its_top_is_mounted() {
        let mounts = "\
30 1 0:26 / /cg/v2 rw shared:4 - cgroup2 cgroup2 rw,nsdelegate
31 1 0:27 / /cg/ice rw - cgroup none rw,freezer
32 1 0:28 / /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct
33 1 0:27 /slurm /part rw - cgroup none rw,freezer
35 1 0:26 / /view ro - cgroup2 cgroup2 rw
34 1 0:29 / /home/u/fake rw - fuse.cgroup2 cgroup2 rw,freezer
";
        let found = ["", "freezer", "cpu,cpuacct", "cpuset"]
            .map(|name| mount_points(mounts, name).last().and_then(Path::to_str));
        assert_eq!(
            found,
            [Some("/cg/v2"), Some("/cg/ice"), Some("/cg/cpu"), None]
        );
    }
}
