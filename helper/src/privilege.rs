//! Ids and capabilities. They only ever shrink, and each step is read back.

use crate::{Result, because};
use caps::{CapSet, Capability, CapsHashSet};
use nix::sys::prctl;
use nix::unistd::{
    Gid, Uid, geteuid, getgroups, getresgid, getresuid, setgroups, setresgid, setresuid,
};
use std::os::unix::fs::MetadataExt;

/// The driver demands it for persistence mode, if no daemon runs.
pub const SET_PERSISTENCE: Capability = Capability::CAP_SYS_ADMIN;
/// To read which libraries root's other processes have loaded.
pub const FIND_ENGINES: Capability = Capability::CAP_SYS_PTRACE;
/// The broker keeps those of these that the kernel demands.
pub const OPEN_EVENTS: [Capability; 3] = [
    Capability::CAP_PERFMON,
    Capability::CAP_SYS_ADMIN,
    Capability::CAP_SYS_PTRACE,
];

pub fn check_installation() -> Result {
    if geteuid().is_root() {
        Ok(())
    } else if !is_setuid_root() {
        Err("the helper is not setuid root (it needs chown root, then chmod 4755)".into())
    } else if prctl::get_no_new_privs() == Ok(true) {
        Err(
            "no_new_privs is set, which disables the setuid helper (see NoNewPrivileges in \
             slurmd.service)"
                .into(),
        )
    } else {
        Err(
            "the helper's setuid bit has no effect: its file system is mounted nosuid, or this \
             is a container"
                .into(),
        )
    }
}

/// Of the file that runs, and not of its path, which a hard link lets the caller choose.
fn is_setuid_root() -> bool {
    std::fs::metadata("/proc/self/exe")
        .is_ok_and(|file| file.uid() == 0 && file.mode() & 0o4000 != 0)
}

/// A removal clears the setuid bit, and then undoes all leases under the node's lock. So ask under
/// that lock. dpkg and rpm also clear the bit of a file that they replace.
pub fn check_still_installed() -> Result {
    is_setuid_root()
        .then_some(())
        .ok_or("it is being removed or upgraded".into())
}

/// Also makes sure that no program we execute gains a capability for being root.
pub fn take_root_ids() -> Result {
    let (uid, gid) = (Uid::from_raw(0), Gid::from_raw(0));
    setgroups(&[])
        .and(setresgid(gid, gid, gid))
        .and(setresuid(uid, uid, uid))
        .map_err(because("cannot become root"))?;
    prctl::set_dumpable(false)
        .and(prctl::set_no_new_privs())
        .map_err(because("cannot limit privilege"))?;
    // By number, and until the kernel knows no more: it may be newer than our list.
    crate::sys::empty_bounding_set().map_err(because("cannot empty the bounding set"))?;
    let ids_are_root = getresuid()
        .is_ok_and(|ids| [ids.real, ids.effective, ids.saved] == [uid; 3])
        && getresgid().is_ok_and(|ids| [ids.real, ids.effective, ids.saved] == [gid; 3])
        && getgroups() == Ok(Vec::new());
    let is_confined = prctl::get_dumpable() == Ok(false) && prctl::get_no_new_privs() == Ok(true);
    if ids_are_root && is_confined {
        Ok(())
    } else {
        Err("the kernel did not apply our ids".into())
    }
}

fn set(effective: &[Capability], wanted: &[Capability]) -> Result {
    let apply = || -> std::result::Result<bool, caps::errors::CapsError> {
        let none = CapsHashSet::new();
        let kept = &caps::read(None, CapSet::Permitted)? & &wanted.iter().copied().collect();
        let in_use = &(&kept & &effective.iter().copied().collect());
        // The ambient set empties with the inheritable one.
        let sets = [
            (CapSet::Inheritable, &none),
            (CapSet::Effective, in_use),
            (CapSet::Permitted, &kept),
        ];
        sets.iter()
            .try_for_each(|(which, value)| caps::set(None, *which, value))?;
        sets.iter().try_fold(true, |same, (which, value)| {
            Ok(same && caps::read(None, *which)? == **value)
        })
    };
    apply()
        .map_err(because("cannot drop capabilities"))?
        .then_some(())
        .ok_or("capabilities were not dropped".into())
}

/// Gives up all others for good. These stay switched off.
pub fn keep_only(wanted: &[Capability]) -> Result {
    set(&[], wanted)
}

/// In a child: switches these on, if they were kept, and gives up all others.
pub fn use_only(wanted: &[Capability]) -> Result {
    set(wanted, wanted)
}

/// In a child: switches some on, and keeps the others to try next.
pub fn try_out(some: &[Capability], all: &[Capability]) -> Result {
    set(some, all)
}
