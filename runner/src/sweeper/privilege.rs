//! The sweeper's first act, and the only code in this crate that runs as root.

use anyhow::{Result, ensure};
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{Gid, Uid, setgroups, setresgid, setresuid, setuid};
use std::fs;

const MAX_MEMORY: u64 = 256 << 20;

/// Takes the uid, gid and groups in `ids` for good.
///
/// This program drops root itself, since that leaves it not dumpable. It runs outside the tasks'
/// cgroup, so its user must not be able to take it over.
pub fn become_user(ids: &[u32]) -> Result<()> {
    let [uid, gid, groups @ ..] = ids else {
        anyhow::bail!("this program is started by Slurm")
    };
    let (uid, gid) = (Uid::from_raw(*uid), Gid::from_raw(*gid));
    // We have inherited slurmstepd's score, with which the OOM killer would never pick us.
    let _ = fs::write("/proc/self/oom_score_adj", "0");
    let _ = setrlimit(Resource::RLIMIT_DATA, MAX_MEMORY, MAX_MEMORY);
    setgroups(
        &groups
            .iter()
            .copied()
            .map(Gid::from_raw)
            .collect::<Vec<_>>(),
    )?;
    setresgid(gid, gid, gid).and_then(|()| setresuid(uid, uid, uid))?;
    nix::sys::prctl::set_dumpable(false)?;
    ensure!(
        uid.is_root() || setuid(Uid::from_raw(0)).is_err(),
        "root was not dropped"
    );
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o077));
    Ok(())
}
