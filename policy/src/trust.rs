//! Opens files that only root can have written.

use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::{FileStat, Mode, SFlag, fstat};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
#[error("{} {flaw}", path.display())]
pub struct Untrusted {
    /// The file, or the folder above it that has the flaw.
    pub path: PathBuf,
    pub flaw: Flaw,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("does not exist")]
    Missing,
    #[error("is not owned by root (chown root)")]
    Owner,
    #[error("can be written by others than root (chmod go-w)")]
    Writable,
    #[error("is a symbolic link (put the real one there)")]
    Link,
    #[error("is not a regular file")]
    NotRegular,
    #[error("cannot be opened: {}", .0.desc())]
    Unreadable(Errno),
}

impl From<Errno> for Flaw {
    fn from(errno: Errno) -> Flaw {
        match errno {
            Errno::ENOENT => Flaw::Missing,
            Errno::ELOOP => Flaw::Link,
            other => Flaw::Unreadable(other),
        }
    }
}

fn kind(stat: &FileStat) -> SFlag {
    SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT
}

/// Checks what the descriptor refers to, so a rename after the open changes nothing.
fn checked(opened: nix::Result<OwnedFd>) -> Result<(OwnedFd, SFlag), Flaw> {
    let fd = opened?;
    let stat = fstat(&fd)?;
    if kind(&stat) == SFlag::S_IFLNK {
        Err(Flaw::Link)
    } else if stat.st_uid != 0 {
        Err(Flaw::Owner)
    } else if stat.st_mode & 0o022 != 0 {
        Err(Flaw::Writable)
    } else {
        Ok((fd, kind(&stat)))
    }
}

/// Opens a regular file by its absolute path, following no link. It and every folder
/// above it must belong to root and be writable by no one else.
pub fn open_file(path: &Path) -> Result<File, Untrusted> {
    let step = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    // Without O_NONBLOCK, opening a FIFO would wait for a writer.
    let last = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let mut here = PathBuf::from("/");
    let mut opened = checked(open("/", step, Mode::empty()));
    let mut names = path.iter().skip_while(|name| *name == "/").peekable();
    while let (Ok((folder, _)), Some(name)) = (&opened, names.next()) {
        let flags = if names.peek().is_some() { step } else { last };
        opened = checked(openat(folder, name, flags, Mode::empty()));
        here.push(name);
    }
    match opened {
        Ok((fd, SFlag::S_IFREG)) => Ok(fd.into()),
        Ok(_) => Err(Untrusted { path: here, flaw: Flaw::NotRegular }),
        Err(flaw) => Err(Untrusted { path: here, flaw }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flaw(path: &str) -> (String, Flaw) {
        let error = open_file(path.as_ref()).unwrap_err();
        (error.path.display().to_string(), error.flaw)
    }

    #[test]
    fn the_first_flaw_on_the_way_is_named() {
        assert!(open_file("/etc/passwd".as_ref()).is_ok());
        assert_eq!(flaw("/tmp/any/file"), ("/tmp".into(), Flaw::Writable));
        assert_eq!(flaw("/proc/self/status"), ("/proc/self".into(), Flaw::Link));
        assert_eq!(flaw("/etc/no such/file"), ("/etc/no such".into(), Flaw::Missing));
        assert_eq!(flaw("/etc"), ("/etc".into(), Flaw::NotRegular));
    }
}
