//! Tells how much more memory the calling job may use before a process of it is killed.

use crate::procfs::field;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// The names of a cgroup's limit and usage, and the lines of `memory.stat` that count the pages
/// which the kernel can take back.
struct Version {
    limit: &'static str,
    usage: &'static str,
    reclaimable: [&'static str; 2],
}

const V2: Version = Version {
    limit: "memory.max",
    usage: "memory.current",
    reclaimable: ["active_file ", "inactive_file "],
};
const V1: Version = Version {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    reclaimable: ["total_active_file ", "total_inactive_file "],
};

/// Returns the bytes that are left on the node and in each of this process's cgroups, whichever is
/// least.
pub fn headroom() -> u64 {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let on_node = field(&read("/proc/meminfo"), "MemAvailable:")
        .and_then(|text| text.trim_end_matches(" kB").parse::<u64>().ok())
        .map(|kib| kib << 10);
    let in_cgroups = in_cgroups(&read("/proc/self/cgroup"), "/sys/fs/cgroup".as_ref());
    on_node
        .into_iter()
        .chain(in_cgroups)
        .min()
        .unwrap_or(u64::MAX)
}

/// `membership` is the text of `/proc/self/cgroup`, and `top` the place where cgroups are mounted.
fn in_cgroups(membership: &str, top: &Path) -> Option<u64> {
    let of_line = |line: &str| {
        let (controllers, own) = line.split_once(':')?.1.split_once(":/")?;
        let (version, mount): (_, PathBuf) = match controllers {
            "" => (V2, top.into()),
            "memory" => (V1, top.join(controllers)),
            _ => return None,
        };
        let left = |cgroup| left_in(&mount.join(cgroup), &version);
        Path::new(own).ancestors().filter_map(left).min()
    };
    membership.lines().filter_map(of_line).min()
}

fn left_in(cgroup: &Path, version: &Version) -> Option<u64> {
    let read = |name| fs::read_to_string(cgroup.join(name)).ok();
    let limit: u64 = read(version.limit)?.trim().parse().ok()?;
    let usage: u64 = read(version.usage)?.trim().parse().ok()?;
    let statistics = read("memory.stat")?;
    let count = |name: &&str| field(&statistics, name)?.parse::<u64>().ok();
    let reclaimable = version.reclaimable.iter().filter_map(count).sum();
    Some(limit.saturating_sub(usage.saturating_sub(reclaimable)))
}

/// Returns the bytes that Slurm has allocated to the job on this node. A site may enforce that
/// amount without cgroups.
pub fn allocated() -> Option<u64> {
    let number = |name| env::var(name).ok()?.parse::<u64>().ok().filter(|n| *n > 0);
    let per_cpu = || number("SLURM_MEM_PER_CPU")?.checked_mul(number("SLURM_CPUS_ON_NODE")?);
    number("SLURM_MEM_PER_NODE")
        .or_else(per_cpu)?
        .checked_mul(1 << 20)
}

/// Returns whether files in this directory take up memory.
pub fn is_in_memory(directory: &Path) -> bool {
    use nix::sys::statfs::{TMPFS_MAGIC, statfs};
    statfs(directory).is_ok_and(|system| system.filesystem_type() == TMPFS_MAGIC)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_cgroup_counts_and_its_page_cache_does_not() {
        for (version, line, mount) in [(V2, "0::", ""), (V1, "4:memory:", "memory")] {
            let top = tempfile::tempdir().unwrap();
            let cache = format!(
                "shmem 50\n{}30\n{}70\n",
                version.reclaimable[0], version.reclaimable[1]
            );
            for (cgroup, limit, usage) in [
                ("job", "1000", "900"),
                ("job/step", "800", "300"),
                ("job/step/task", "max", "300"),
            ] {
                let cgroup = top.path().join(mount).join(cgroup);
                fs::create_dir_all(&cgroup).unwrap();
                for (name, text) in [
                    (version.limit, limit),
                    (version.usage, usage),
                    ("memory.stat", &cache),
                ] {
                    fs::write(cgroup.join(name), text).unwrap();
                }
            }
            let membership = format!("1:freezer:/other\n{line}/job/step/task\n");
            assert_eq!(in_cgroups(&membership, top.path()), Some(200));
            assert_eq!(in_cgroups(&format!("{line}/\n"), top.path()), None);
        }
    }
}
