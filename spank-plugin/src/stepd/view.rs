//! Compares a task's view of the node with slurmstepd's.
//!
//! Slurm calls the plugins' `task_init` hooks in the order of `plugstack.conf`. If a container
//! plugin comes first, our hook runs inside the container. There the policy is missing or seems not
//! to be root's, the helper gains no privilege, and a report would be deleted with the container.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;

static SLURMSTEPD_VIEW: OnceLock<View> = OnceLock::new();

/// A part is `None` if it cannot be read, as in a container without /proc.
struct View {
    /// The device and inode of the root directory.
    root: Option<(u64, u64)>,
    /// The uid map identifies the user namespace. Its inode would not do on gVisor, where that can
    /// change from one read to the next.
    uid_map: Option<Vec<u8>>,
    mount_namespace: Option<u64>,
}

impl View {
    fn current() -> View {
        View {
            root: fs::metadata("/").ok().map(|root| (root.dev(), root.ino())),
            uid_map: fs::read("/proc/self/uid_map").ok(),
            mount_namespace: slurm_nsys_job::namespace::mount_namespace(),
        }
    }
}

/// Records slurmstepd's view. Call it before slurmstepd forks the tasks.
pub fn remember() {
    SLURMSTEPD_VIEW.get_or_init(View::current);
}

/// Returns whether this task has another root directory or user namespace than slurmstepd.
///
/// A mount namespace alone is not a container: `job_container/tmpfs` and some plugins create one
/// only for a private /tmp.
pub fn is_in_container() -> bool {
    let own = View::current();
    SLURMSTEPD_VIEW
        .get()
        .is_some_and(|node| node.root != own.root || node.uid_map != own.uid_map)
}

/// Returns slurmstepd's mount namespace, in which the sweeper will run.
pub fn node_mount_namespace() -> Option<u64> {
    SLURMSTEPD_VIEW.get()?.mount_namespace
}
