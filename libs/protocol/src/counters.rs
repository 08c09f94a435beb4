//! Finds the device node through which drivers from R610 on grant the GPUs' counters. Whoever can
//! open it for reading has them.

use nix::sys::stat::makedev;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

pub const DIRECTORY: &str = "/dev/nvidia-caps";
const DESCRIPTION: &str = "/proc/driver/nvidia/capabilities/profiler-device";

/// Returns whether the driver knows of such a node.
pub fn can_be_granted() -> bool {
    Path::new(DESCRIPTION).exists()
}

fn described(key: &str) -> Option<u64> {
    let text = fs::read_to_string(DESCRIPTION).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(key))?;
    value.trim().parse().ok()
}

fn major() -> Option<u64> {
    let text = fs::read_to_string("/proc/devices").ok()?;
    let number = text
        .lines()
        .find_map(|line| line.strip_suffix(" nvidia-caps"))?;
    number.trim().parse().ok()
}

/// Returns where the node belongs, whether or not it is there.
pub fn path() -> Option<String> {
    described("DeviceFileMinor:").map(|minor| format!("{DIRECTORY}/nvidia-cap{minor}"))
}

/// Returns the node's path if an ACL on it would work, and otherwise a clause that says why not.
pub fn device() -> Result<String, String> {
    let (Some(path), Some(minor)) = (path(), described("DeviceFileMinor:")) else {
        return Err("this driver has no profiler-device node, which came with R610".into());
    };
    let unprepared = |what: &str| format!("{what} (slurm-nsys-counters.service prepares it)");
    // Unless this is 0, any user's nvidia-modprobe resets the node's mode, which voids its ACL.
    if described("DeviceFileModify:") != Some(0) {
        return Err(unprepared(
            "the profiler-device node still has DeviceFileModify on",
        ));
    }
    let node =
        fs::symlink_metadata(&path).map_err(|_| unprepared(&format!("{path} is missing")))?;
    let has_numbers = major().is_some_and(|major| node.rdev() == makedev(major, minor));
    if node.file_type().is_char_device() && node.uid() == 0 && has_numbers {
        Ok(path)
    } else {
        Err(format!(
            "{path} is not root's device node with the driver's numbers"
        ))
    }
}
