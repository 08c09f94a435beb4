//! Tells which namespaces this process is in. The plugin and the runner compare them to notice a
//! container.

use std::os::unix::fs::MetadataExt;

/// Returns the inode that identifies this process's mount namespace.
pub fn mount_namespace() -> Option<u64> {
    Some(std::fs::metadata("/proc/self/ns/mnt").ok()?.ino())
}

/// This is true in a rootless container, whose uid 0 has no privilege on the node.
pub fn is_in_user_namespace() -> bool {
    std::fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| !map.contains("4294967295"))
}
