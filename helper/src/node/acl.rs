//! Adds a user to a device node's POSIX ACL, and removes them, without changing what anyone else
//! may do. The format is that of `linux/posix_acl_xattr.h`.

use crate::error::{Result, because};
use crate::sys;
use nix::errno::Errno;
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

const VERSION: [u8; 4] = 2u32.to_le_bytes();
// The kernel demands the entries in the order of these tags.
const USER_OBJ: u16 = 0x01;
const USER: u16 = 0x02;
const GROUP_OBJ: u16 = 0x04;
const GROUP: u16 = 0x08;
const MASK: u16 = 0x10;
const OTHER: u16 = 0x20;
const NO_ID: u32 = u32::MAX;
const READ: u16 = 4;

/// The permissions for each tag and id.
struct Acl(std::collections::BTreeMap<(u16, u32), u16>);

impl Acl {
    /// Returns `None` if there is no device node at this path.
    fn read(path: &str) -> Result<Option<Acl>> {
        let mode = match std::fs::symlink_metadata(path) {
            Ok(node) if node.file_type().is_char_device() => node.mode() as u16,
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(because(path)(error)),
            _ => return Ok(None),
        };
        let entries = match sys::read_acl(path) {
            Ok(bytes) => {
                let entries = bytes
                    .get(VERSION.len()..)
                    .unwrap_or_default()
                    .as_chunks()
                    .0
                    .iter();
                let entry = |bytes: &[u8; 8]| {
                    let word = u64::from_le_bytes(*bytes);
                    ((word as u16, (word >> 32) as u32), (word >> 16) as u16)
                };
                entries.map(entry).collect()
            }
            Err(Errno::ENODATA) => [(USER_OBJ, 6), (GROUP_OBJ, 3), (OTHER, 0)]
                .map(|(tag, shift)| ((tag, NO_ID), mode >> shift & 7))
                .into(),
            Err(errno) => return Err(format!("cannot read the ACL of {path}: {}", errno.desc())),
        };
        Ok(Some(Acl(entries)))
    }

    fn write(&self, path: &str) -> Result {
        let entries = self.0.iter().flat_map(|(&(tag, id), &permissions)| {
            (u64::from(tag) | u64::from(permissions) << 16 | u64::from(id) << 32).to_le_bytes()
        });
        let bytes: Vec<u8> = VERSION.into_iter().chain(entries).collect();
        sys::write_acl(path, &bytes)
            .map_err(|errno| format!("cannot write the ACL of {path}: {}", errno.desc()))
    }

    fn get(&self, tag: u16) -> u16 {
        self.0.get(&(tag, NO_ID)).copied().unwrap_or_default()
    }

    /// Returns whether any entry that the mask limits has the permission to read.
    fn has_reader_under_mask(&self) -> bool {
        self.0.iter().any(|((tag, _), permissions)| {
            [USER, GROUP_OBJ, GROUP].contains(tag) && permissions & READ != 0
        })
    }

    /// Removes a mask that limits only the owning group, and gives that group what it could do. The
    /// kernel keeps such an ACL as a plain mode.
    fn drop_needless_mask(&mut self) {
        let names_anyone = self.0.keys().any(|(tag, _)| [USER, GROUP].contains(tag));
        if !names_anyone && let Some(mask) = self.0.remove(&(MASK, NO_ID)) {
            self.0
                .insert((GROUP_OBJ, NO_ID), self.get(GROUP_OBJ) & mask);
        }
    }
}

/// Returns whether the node lets this user read it by name, or lets everyone. It fails if the user
/// could be let in only by overruling the site.
pub fn admits(path: &str, uid: u32) -> Result<bool> {
    let mut acl = Acl::read(path)?.ok_or(format!("{path} is gone"))?;
    acl.drop_needless_mask();
    let is_masked = acl
        .0
        .get(&(MASK, NO_ID))
        .is_some_and(|mask| mask & READ == 0);
    match acl.0.get(&(USER, uid)) {
        None if acl.get(OTHER) & READ != 0 => Ok(true),
        _ if is_masked && acl.has_reader_under_mask() => {
            Err(format!("the mask in the ACL of {path} forbids reading"))
        }
        Some(permissions) if permissions & READ == 0 => {
            Err(format!("the ACL of {path} excludes you"))
        }
        entry => Ok(entry.is_some()),
    }
}

/// Lets a user in, whom [`admits`] has found to be neither admitted nor excluded.
pub fn add_reader(path: &str, uid: u32) -> Result {
    let mut acl = Acl::read(path)?.ok_or(format!("{path} is gone"))?;
    acl.drop_needless_mask();
    let group = acl.get(GROUP_OBJ);
    *acl.0.entry((MASK, NO_ID)).or_insert(group) |= READ;
    acl.0.entry((USER, uid)).or_insert(READ);
    acl.write(path)
}

/// Removes the entry that [`add_reader`] made, unless the site has changed it since.
pub fn remove_reader(path: &str, uid: u32) -> Result {
    match Acl::read(path)? {
        Some(mut acl) if acl.0.get(&(USER, uid)) == Some(&READ) => {
            acl.0.remove(&(USER, uid));
            if !acl.has_reader_under_mask() {
                acl.0.entry((MASK, NO_ID)).and_modify(|mask| *mask &= !READ);
            }
            acl.drop_needless_mask();
            acl.write(path)
        }
        _ => Ok(()),
    }
}
