//! Opens files that only root can have written.

use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat, readlinkat};
use nix::sys::stat::{FileStat, Mode, SFlag, fstat};
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

/// The reason why root must not use a file.
#[derive(Debug, thiserror::Error)]
#[error("{} {flaw}", path.display())]
pub struct Untrusted {
    /// The path that has the flaw, which is the file itself or a directory above it.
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
    #[error("is closed to users, whose tasks read it too (chmod a+rX)")]
    Private,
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

/// Checks that only root can write an open file. This looks at the descriptor, so a rename after
/// the open changes nothing.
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

/// Checks that users can read a file or enter a directory. Tasks ignore a policy that they cannot
/// read, so root must not act on it either.
fn open_to_all((fd, kind): (OwnedFd, SFlag)) -> Result<(OwnedFd, SFlag), Flaw> {
    let needed = if kind == SFlag::S_IFDIR { 0o001 } else { 0o004 };
    if fstat(&fd)?.st_mode & needed == 0 {
        Err(Flaw::Private)
    } else {
        Ok((fd, kind))
    }
}

/// Opens a regular file by its absolute path, following no link. It and every directory
/// above it must belong to root and be writable by no one else.
pub fn open_file(path: &Path) -> Result<File, Untrusted> {
    let step = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    // Without O_NONBLOCK, opening a FIFO would wait for a writer.
    let last = OFlag::O_RDONLY
        | OFlag::O_NONBLOCK
        | OFlag::O_NOCTTY
        | OFlag::O_NOFOLLOW
        | OFlag::O_CLOEXEC;
    let mut here = PathBuf::from("/");
    let mut opened = checked(open("/", step, Mode::empty()));
    let mut names = path.iter().skip_while(|name| *name == "/").peekable();
    while let (Ok((directory, _)), Some(name)) = (&opened, names.next()) {
        let flags = if names.peek().is_some() { step } else { last };
        opened = checked(openat(directory, name, flags, Mode::empty())).and_then(open_to_all);
        here.push(name);
    }
    match opened {
        Ok((fd, SFlag::S_IFREG)) => Ok(fd.into()),
        Ok(_) => Err(Untrusted {
            path: here,
            flaw: Flaw::NotRegular,
        }),
        Err(flaw) => Err(Untrusted { path: here, flaw }),
    }
}

/// The most links that the kernel follows in one path.
const MAX_LINKS: u32 = 40;

/// Checks a program or library that root is about to run, and returns its path without links.
///
/// Links are followed, since a library's name usually is one, but only root may be able to change
/// any part of the way. So nobody else can change the result before it is used.
pub fn check_program(path: &Path) -> Result<PathBuf, Untrusted> {
    match follow(path)? {
        (path, SFlag::S_IFREG) => Ok(path),
        (path, _) => Err(Untrusted {
            path,
            flaw: Flaw::NotRegular,
        }),
    }
}

/// Checks that only root can change a directory and the way to it.
pub fn check_directory(path: &Path) -> Result<(), Untrusted> {
    follow(path).map(drop)
}

/// Resolves a path one name at a time, checking each. Returns the real path and its file type.
fn follow(path: &Path) -> Result<(PathBuf, SFlag), Untrusted> {
    let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let root = || {
        checked(open("/", flags, Mode::empty())).map_err(|flaw| Untrusted {
            path: "/".into(),
            flaw,
        })
    };
    let (mut here, mut reached, mut links) = (PathBuf::from("/"), root()?, 0);
    let mut names: Vec<OsString> = path.iter().rev().map(Into::into).collect();
    while let Some(name) = names.pop() {
        let flawed = |flaw| Untrusted {
            path: here.join(&name),
            flaw,
        };
        if name == "/" {
            (here, reached) = ("/".into(), root()?);
            continue;
        }
        let next = openat(&reached.0, name.as_os_str(), flags, Mode::empty())
            .map_err(|errno| flawed(errno.into()))?;
        let stat = fstat(&next).map_err(|errno| flawed(errno.into()))?;
        if kind(&stat) != SFlag::S_IFLNK {
            reached = checked(Ok(next)).map_err(flawed)?;
            here = if name == ".." {
                here.parent().unwrap_or(&here).into()
            } else {
                here.join(name)
            };
        } else if stat.st_uid != 0 {
            return Err(flawed(Flaw::Owner));
        } else if links == MAX_LINKS {
            return Err(flawed(Flaw::Unreadable(Errno::ELOOP)));
        } else {
            links += 1;
            let target = readlinkat(&next, "").map_err(|errno| flawed(errno.into()))?;
            names.extend(Path::new(&target).iter().rev().map(Into::into));
        }
    }
    Ok((here, reached.1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flaw(path: &str) -> (String, Flaw) {
        let error = open_file(path.as_ref()).unwrap_err();
        (error.path.display().to_string(), error.flaw)
    }

    #[test]
    fn a_programs_links_are_followed_to_the_real_file() {
        assert_eq!(
            check_program("/bin/../bin/sh".as_ref()).unwrap(),
            std::fs::canonicalize("/bin/sh").unwrap()
        );
        assert_eq!(
            check_program("/tmp/../bin/sh".as_ref()).unwrap_err().flaw,
            Flaw::Writable
        );
    }

    #[test]
    fn the_first_flaw_on_the_way_is_named() {
        assert!(open_file("/etc/passwd".as_ref()).is_ok());
        assert_eq!(flaw("/tmp/any/file"), ("/tmp".into(), Flaw::Writable));
        assert_eq!(flaw("/proc/self/status"), ("/proc/self".into(), Flaw::Link));
        assert_eq!(
            flaw("/etc/no such/file"),
            ("/etc/no such".into(), Flaw::Missing)
        );
        assert_eq!(flaw("/etc"), ("/etc".into(), Flaw::NotRegular));
    }
}
