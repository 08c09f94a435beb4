//! Keeps the report folder within the runner's reach. A container plugin may move the task into
//! a container after this hook, and what is written there vanishes with it.

use crate::sys::Spank;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use slurm_nsys_policy::handoff::{self, HostFolder};
use slurm_nsys_policy::request::OutputPattern;
use std::ffi::OsString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// The deepest folder on the way to the reports that exists now.
pub fn open_folder(spank: Spank, output: &OutputPattern) -> Option<(OwnedFd, HostFolder)> {
    let fixed = output.fixed_part();
    let resolve = |path: &Path| match (path.strip_prefix("~"), spank.getenv("HOME")) {
        (Ok(rest), Some(home)) => Some(PathBuf::from(OsString::from_vec(home)).join(rest)),
        _ => Some(std::env::current_dir().ok()?.join(path)),
    };
    fixed.ancestors().find_map(|ancestor| {
        let path = resolve(ancestor)?;
        let fd = open(&path, OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty()).ok()?;
        let (depth, namespace) = (ancestor.components().count(), handoff::mount_namespace()?);
        let folder = HostFolder { fd: fd.as_raw_fd(), path, depth, namespace };
        Some((fd, folder))
    })
}
