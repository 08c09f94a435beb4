//! Keeps a task's directories within the sweeper's reach when the task has a mount namespace of its
//! own.
//!
//! The sweeper runs on the host after the step's last process has gone. By then a container's /tmp
//! has no path, and the kernel would have freed it. So the runner pins the directory: it sends a
//! descriptor of it into a socket that slurmstepd holds. A descriptor that waits in a socket keeps
//! its file system alive, and the sweeper can fetch it.

use nix::fcntl::{OFlag, open};
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg, setsockopt,
};
use nix::sys::stat::Mode;
use nix::{setsockopt_impl, sockopt_impl};
use serde::{Deserialize, Serialize};
use slurm_nsys_node::probe_cache::ProbeCache;
use std::collections::BTreeMap;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The sweeper fetches no more than this, which keeps it under the usual limit of 1,024 open
/// files.
const MAX_PINS: usize = 512;
/// How long a rank waits for another that is pinning the same directory.
const OTHER_RANK_TIMEOUT: Duration = Duration::from_secs(1);

sockopt_impl!(
    PeekOffset,
    SetOnly,
    libc::SOL_SOCKET,
    libc::SO_PEEK_OFF,
    libc::c_int
);

/// Identifies a directory in any mount namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DirectoryId {
    device: u64,
    inode: u64,
}

impl DirectoryId {
    fn of(path: &Path) -> io::Result<DirectoryId> {
        path.metadata().map(|directory| DirectoryId {
            device: directory.dev(),
            inode: directory.ino(),
        })
    }
}

/// The runner's end of the socket.
pub struct Pins {
    pub socket: OwnedFd,
    pub cache: ProbeCache,
}

impl Pins {
    /// Pins a directory until the step ends.
    ///
    /// Only one rank of the node sends each directory, since waiting descriptors count against a
    /// limit of the user's.
    pub fn pin(&self, directory: &Path) -> io::Result<DirectoryId> {
        let id = DirectoryId::of(directory)?;
        self.cache.once(("pin", id), OTHER_RANK_TIMEOUT, || {
            self.send(directory).map(|()| id)
        })
    }

    fn send(&self, directory: &Path) -> io::Result<()> {
        let directory = open(
            directory,
            OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC,
            Mode::empty(),
        )?;
        let descriptors = [directory.as_raw_fd()];
        let (rights, flags) = (
            [ControlMessage::ScmRights(&descriptors)],
            MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL,
        );
        sendmsg::<()>(
            self.socket.as_raw_fd(),
            &[IoSlice::new(&[0])],
            &rights,
            flags,
            None,
        )?;
        Ok(())
    }
}

/// The pinned directories, as the sweeper sees them. Their descriptors stay open until it exits.
#[derive(Default)]
pub struct Pinned(BTreeMap<DirectoryId, PathBuf>);

impl Pinned {
    /// Copies the descriptors that wait in the socket. They also stay there, for the next sweeper
    /// if this one is killed.
    ///
    /// There are none if the descriptor is not a socket. The plugin of an earlier release passes
    /// /dev/null.
    pub fn fetch(socket: &impl AsFd) -> Pinned {
        if setsockopt(socket, PeekOffset, &0).is_err() {
            return Pinned::default();
        }
        let descriptors = std::iter::from_fn(|| peek_next(socket)).take(MAX_PINS);
        let paths = descriptors.map(|fd| PathBuf::from(format!("/proc/self/fd/{fd}")));
        Pinned(
            paths
                .filter_map(|path| Some((DirectoryId::of(&path).ok()?, path)))
                .collect(),
        )
    }

    /// Returns a path through the pin, if the directory was pinned and the runner's `path` does not
    /// lead to it here.
    pub fn detour(&self, id: Option<DirectoryId>, path: &Path) -> Option<&Path> {
        let id = id.filter(|id| DirectoryId::of(path).ok() != Some(*id))?;
        self.0.get(&id).map(PathBuf::as_path)
    }
}

fn peek_next(socket: &impl AsFd) -> Option<RawFd> {
    let (mut byte, mut space) = ([0], nix::cmsg_space!(RawFd));
    let mut data = [IoSliceMut::new(&mut byte)];
    let flags = MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<()>(
        socket.as_fd().as_raw_fd(),
        &mut data,
        Some(&mut space),
        flags,
    )
    .ok()?;
    match message.cmsgs().ok()?.next()? {
        ControlMessageOwned::ScmRights(descriptors) => descriptors.first().copied(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;
    use std::os::unix::net::UnixDatagram;

    #[test]
    fn each_directory_is_sent_once_and_every_sweeper_finds_it_without_its_path() {
        let (top, (runners_end, sweepers_end)) =
            (tempfile::tempdir().unwrap(), UnixDatagram::pair().unwrap());
        let cache = ProbeCache::new(Some(tempfile::tempfile().unwrap().into()));
        let pins = Pins {
            socket: runners_end.into(),
            cache,
        };
        let ids = ["a", "b"].map(|name| {
            let directory = top.path().join(name);
            fs::create_dir(&directory).unwrap();
            fs::write(directory.join("capture"), name).unwrap();
            let id = pins.pin(&directory).unwrap();
            assert_eq!(pins.pin(&directory).unwrap(), id);
            fs::rename(&directory, directory.with_extension("moved")).unwrap();
            id
        });
        for _ in 0..2 {
            let pinned = Pinned::fetch(&sweepers_end);
            let detours = ids.map(|id| pinned.detour(Some(id), &top.path().join("a")).unwrap());
            assert_eq!(
                detours.map(|path| fs::read_to_string(path.join("capture")).unwrap()),
                ["a", "b"]
            );
            assert_eq!(
                pinned.detour(Some(ids[0]), &top.path().join("a.moved")),
                None
            );
        }
        sweepers_end.set_nonblocking(true).unwrap();
        assert_eq!(
            std::iter::from_fn(|| sweepers_end.recv(&mut [0]).ok()).count(),
            2
        );
    }

    #[test]
    fn a_plugin_of_an_earlier_release_passes_no_directories() {
        assert!(
            Pinned::fetch(&fs::File::open("/dev/null").unwrap())
                .0
                .is_empty()
        );
    }
}
