//! Opens descriptors through which the runner can still reach the host.
//!
//! A container plugin may move the task into a container after our hook. Files written there vanish
//! with the container, and a socket created there may be invisible from outside.

use crate::sys::Spank;
use nix::fcntl::{OFlag, open};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::sys::stat::Mode;
use slurm_nsys_job::handoff::HostDirectory;
use slurm_nsys_job::request::OutputPattern;
use std::ffi::OsString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// Creates the runner's control socket, still without a name.
///
/// A socket stays in the network namespace in which it was created, wherever it is bound later.
pub fn control_socket() -> Option<OwnedFd> {
    socket(
        AddressFamily::Unix,
        SockType::Stream,
        SockFlag::SOCK_CLOEXEC,
        None,
    )
    .ok()
}

/// Opens the deepest directory that already exists on the path to the reports.
pub fn open_directory(spank: Spank, output: &OutputPattern) -> Option<(OwnedFd, HostDirectory)> {
    let fixed = output.fixed_part();
    let resolve = |path: &Path| match (path.strip_prefix("~"), spank.getenv("HOME")) {
        (Ok(rest), Some(home)) => Some(PathBuf::from(OsString::from_vec(home)).join(rest)),
        _ => Some(std::env::current_dir().ok()?.join(path)),
    };
    fixed.ancestors().find_map(|ancestor| {
        let path = resolve(ancestor)?;
        let fd = open(
            &path,
            OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC,
            Mode::empty(),
        )
        .ok()?;
        let (depth, namespace) = (
            ancestor.components().count(),
            slurm_nsys_job::namespace::mount_namespace()?,
        );
        let directory = HostDirectory {
            fd: fd.as_raw_fd(),
            path,
            depth,
            namespace,
        };
        Some((fd, directory))
    })
}
