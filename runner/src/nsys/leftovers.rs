//! Removes the files outside its TMPDIR that a killed nsys leaves behind.

use slurm_nsys_node::files::files_in;
use slurm_nsys_protocol::perf::preload::SETTINGS;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// In a semaphore's name, this is followed by the shim's pid, the inode of its pid namespace and
/// nsys's version.
const SEMAPHORE: &str = "sem.NSys-process_waiter-";

/// Removes the `known` files, and those that our preloaded library has noted in scratch. nsys's
/// processes must have ended.
pub fn remove(known: &[PathBuf], scratch: Option<&Path>) {
    let marks = scratch.map(files_in).unwrap_or_default();
    let noted = marks
        .iter()
        .filter_map(|mark| Some(Path::new(SETTINGS).with_file_name(mark.file_name()?)));
    let noted = noted.filter(|path| path.to_str().is_some_and(|path| path.starts_with(SETTINGS)));
    for path in noted.chain(known.iter().cloned()) {
        let _ = fs::remove_file(path);
    }
    remove_orphaned_semaphores();
}

/// Each semaphore would hold a page of memory until the node boots.
fn remove_orphaned_semaphores() -> Option<()> {
    let namespace = fs::metadata("/proc/self/ns/pid").ok()?.ino().to_string();
    let is_orphan = |entry: &fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let mut parts = name.strip_prefix(SEMAPHORE)?.split('-');
        let pid: u32 = parts.next()?.parse().ok()?;
        let is_ours = parts.next()? == namespace
            && entry.metadata().ok()?.uid() == nix::unistd::geteuid().as_raw();
        // A process that has died but is not yet reaped has an empty command line.
        Some(
            is_ours
                && fs::read(format!("/proc/{pid}/cmdline"))
                    .unwrap_or_default()
                    .is_empty(),
        )
    };
    let orphans = fs::read_dir("/dev/shm")
        .ok()?
        .flatten()
        .filter(|entry| is_orphan(entry) == Some(true));
    for entry in orphans {
        let _ = fs::remove_file(entry.path());
    }
    Some(())
}
