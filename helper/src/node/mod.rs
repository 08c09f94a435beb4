//! Implements the ledger's [`Node`] on the real machine. It is reached only through [`lock`].

mod commands;
pub mod engines;
pub mod nvml;

use crate::audit;
use crate::error::{Result, because};
use crate::ledger::{self, Dcgm, Node, UnitState};
use crate::lock::lock_file;
use nix::fcntl::Flock;
use slurm_nsys_protocol::lease::{self, DIRECTORY, Entry, Who};
use slurm_nsys_protocol::sample::ParanoidLevel;
use slurm_nsys_protocol::step::RUN;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// How long to wait for the node's lock. This is longer than any one command may take under it.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(45);

/// Proof that this process holds the node's lock. The lock is on the lease directory itself, which
/// only root can open.
pub struct LockedNode {
    _lock: Flock<File>,
}

pub fn lock(timeout: Duration) -> Result<LockedNode> {
    let _ = (fs::create_dir(RUN), fs::create_dir(DIRECTORY));
    let directory = File::options()
        .read(true)
        .custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW)
        .open(DIRECTORY);
    let directory = directory.map_err(because(DIRECTORY))?;
    if !directory
        .metadata()
        .is_ok_and(|directory| directory.uid() == 0 && directory.mode() & 0o077 == 0)
    {
        return Err(format!("{DIRECTORY} must belong to root, with mode 700"));
    }
    Ok(LockedNode {
        _lock: lock_file(directory, timeout)?,
    })
}

/// Returns whether anything is due to be undone. It takes no lock, so the answer is only a hint.
pub fn has_stale_leases() -> bool {
    lease::read()
        .is_ok_and(|(entries, _)| !ledger::has_nothing_to_undo(&entries, Entry::is_live_holder))
}

fn path(entry: &Entry) -> PathBuf {
    Path::new(DIRECTORY).join(entry.name())
}

fn create(entry: &Entry) -> Result<File> {
    let file = File::options()
        .append(true)
        .create(true)
        .custom_flags(libc::O_NOFOLLOW)
        .open(path(entry));
    file.map_err(because("cannot write the lease down"))
}

impl LockedNode {
    /// Writes and locks a holder's entry. The entry is valid until the returned lock is dropped, or
    /// this process dies.
    pub fn hold(&mut self, entry: &Entry) -> Result<Flock<File>> {
        // Other processes take this lock for a moment, to see whether it is held.
        lock_file(create(entry)?, Duration::from_secs(1))
    }
}

impl Node for LockedNode {
    fn entries(&mut self) -> Result<Vec<Entry>> {
        Ok(lease::read().map_err(because(DIRECTORY))?.0)
    }

    fn add(&mut self, entry: &Entry) -> Result {
        create(entry).map(drop)
    }

    fn remove(&mut self, entry: &Entry) -> Result {
        match fs::remove_file(path(entry)) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(format!("cannot remove a lease: {error}"))
            }
            _ => Ok(()),
        }
    }

    fn is_live_holder(&mut self, entry: &Entry) -> bool {
        entry.is_live_holder()
    }

    fn log(&mut self, event: &str, who: &Who, resource: &str, detail: &str) {
        audit::log(event, who, resource, detail);
    }

    fn perf_level(&mut self) -> Result<ParanoidLevel> {
        ParanoidLevel::read().ok_or("cannot read perf_event_paranoid".into())
    }

    fn set_perf_level(&mut self, level: ParanoidLevel) -> Result {
        let file = File::options().write(true).open(ParanoidLevel::FILE);
        file.and_then(|mut file| file.write_all(format!("{level}\n").as_bytes()))
            .map_err(because("cannot write perf_event_paranoid"))
    }

    fn has_program(&mut self, path: &str) -> bool {
        Path::new(path).exists()
    }

    fn set_dcgm_paused(&mut self, dcgmi: &str, host: &str, paused: bool) -> Dcgm {
        commands::dcgmi(dcgmi.as_ref(), host, paused)
    }

    fn unit(&mut self, unit: &str) -> Result<UnitState> {
        commands::unit(unit)
    }

    fn set_unit_running(&mut self, unit: &str, running: bool) -> Result {
        commands::set_unit_running(unit, running)
    }

    fn modes_off(&mut self, library: &str, gpus: &[String]) -> Result<Vec<String>> {
        Ok(nvml::inspect(library.as_ref(), gpus)?
            .into_iter()
            .filter(|gpu| !gpu.persistent)
            .map(|gpu| gpu.uuid)
            .collect())
    }

    fn set_mode(&mut self, library: &str, gpu: &str, on: bool) -> Result {
        nvml::set_persistence(library.as_ref(), gpu, on)
    }
}
