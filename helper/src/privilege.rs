//! Sets the helper's ids and capabilities. Capabilities only ever shrink, and each change is read
//! back from the kernel.

use crate::error::{Result, because};
use caps::{CapSet, Capability, CapsHashSet};
use nix::sys::prctl;
use nix::unistd::{
    Gid, Uid, geteuid, getgroups, getresgid, getresuid, setgroups, setresgid, setresuid,
};
use std::os::unix::fs::MetadataExt;

/// The driver demands this capability to set persistence mode when no daemon runs.
pub const SET_PERSISTENCE: Capability = Capability::CAP_SYS_ADMIN;
/// This capability is needed to read which libraries root's other processes have loaded.
pub const FIND_ENGINES: Capability = Capability::CAP_SYS_PTRACE;
/// The capabilities that may be needed to open perf events. The broker keeps only those that this
/// kernel demands.
pub const OPEN_EVENTS: [Capability; 3] = [
    Capability::CAP_PERFMON,
    Capability::CAP_SYS_ADMIN,
    Capability::CAP_SYS_PTRACE,
];

/// The broker needs this capability once, to stop being root.
pub const LEAVE_ROOT: Capability = Capability::CAP_SETUID;
const NOBODY: u32 = 65534;

/// Fails with the likely cause if the setuid bit has not made this process root.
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

/// Checks the running executable itself rather than its path, which the caller can choose with a
/// hard link.
fn is_setuid_root() -> bool {
    std::fs::metadata("/proc/self/exe")
        .is_ok_and(|file| file.uid() == 0 && file.mode() & 0o4000 != 0)
}

/// Fails if the package is being removed or upgraded. Call this after writing a holder's entry.
///
/// A removal clears the setuid bit and then ends all holders, so a lease is either refused here or
/// undone there. dpkg and rpm also clear the bit of a file that they replace.
pub fn check_still_installed() -> Result {
    is_setuid_root()
        .then_some(())
        .ok_or("it is being removed or upgraded".into())
}

/// Sets all user and group ids to root's, and makes sure that no program that we execute gains a
/// capability from that.
pub fn take_root_ids() -> Result {
    let (uid, gid) = (Uid::from_raw(0), Gid::from_raw(0));
    setgroups(&[])
        .and(setresgid(gid, gid, gid))
        .and(setresuid(uid, uid, uid))
        .map_err(because("cannot become root"))?;
    prctl::set_dumpable(false)
        .and(prctl::set_no_new_privs())
        .map_err(because("cannot limit privilege"))?;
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

/// Gives up the setuid bit's privilege for good.
pub fn return_to(uid: u32) -> Result {
    let uid = Uid::from_raw(uid);
    setresuid(uid, uid, uid).map_err(because("cannot give up root"))
}

/// Acts as nobody from now on, and keeps only these capabilities, switched off.
///
/// The saved uid stays 0, because the helper could not kill this process otherwise. The caller must
/// forbid the system calls that would return to it.
pub fn become_nobody(kept: &[Capability]) -> Result {
    set(&[LEAVE_ROOT], &[kept, &[LEAVE_ROOT]].concat())?;
    let nobody = Uid::from_raw(NOBODY);
    setresuid(nobody, nobody, Uid::from_raw(0))
        .and(prctl::set_dumpable(false))
        .map_err(because("cannot become nobody"))?;
    keep_only(kept)
}

/// Keeps only the `wanted` capabilities, and switches on those of them that are in `effective`.
fn set(effective: &[Capability], wanted: &[Capability]) -> Result {
    let apply = || -> std::result::Result<bool, caps::errors::CapsError> {
        let none = CapsHashSet::new();
        let kept = &caps::read(None, CapSet::Permitted)? & &wanted.iter().copied().collect();
        let in_use = &(&kept & &effective.iter().copied().collect());
        // The kernel empties the ambient set together with the inheritable one.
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

/// Gives up all other capabilities for good. The ones that are kept stay switched off.
pub fn keep_only(wanted: &[Capability]) -> Result {
    set(&[], wanted)
}

/// Switches these capabilities on, if they were kept, and gives up all others. Only children call
/// it.
pub fn use_only(wanted: &[Capability]) -> Result {
    set(wanted, wanted)
}

/// Switches `some` on, and keeps the rest of `all` for a later trial. Only children call it.
pub fn try_out(some: &[Capability], all: &[Capability]) -> Result {
    set(some, all)
}
