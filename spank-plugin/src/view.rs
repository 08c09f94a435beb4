//! Compares a task's view of the node with slurmstepd's.
//!
//! Slurm calls the plugins' `task_init` hooks in the order of `plugstack.conf`. If a container
//! plugin comes first, our hook runs inside the container. There the policy is missing or seems not
//! to be root's, the helper gains no privilege, and a report would be deleted with the container.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;

static OF_SLURMSTEPD: OnceLock<View> = OnceLock::new();

/// A part is `None` if it cannot be read, as in a container without /proc.
struct View {
    /// The device and inode of the root directory.
    root: Option<(u64, u64)>,
    /// It tells user namespaces apart also on gVisor, where a namespace's inode can change from
    /// look to look.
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
    OF_SLURMSTEPD.get_or_init(View::current);
}

/// Whether this task has another root directory or user namespace than slurmstepd.
///
/// A mount namespace alone is no container: `job_container/tmpfs` and some plugins make one only
/// for a private /tmp.
pub fn is_in_container() -> bool {
    let own = View::current();
    OF_SLURMSTEPD
        .get()
        .is_some_and(|node| node.root != own.root || node.uid_map != own.uid_map)
}

/// Returns slurmstepd's mount namespace, in which the sweeper will run.
pub fn node_mount_namespace() -> Option<u64> {
    OF_SLURMSTEPD.get()?.mount_namespace
}
