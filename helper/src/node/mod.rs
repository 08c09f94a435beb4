//! Implements the ledger's [`Node`] on the real machine. It is reached only through [`start_work`].

mod acl;
mod commands;
pub mod engines;
mod listener;
mod locks;
pub mod nvml;
pub mod retry;

pub use locks::{AtWork, LOCK_TIMEOUT, lock_path, start_work};

use crate::error::{Result, because};
use crate::ledger::{Dcgm, Node, UnitState};
use crate::lock::lock_file;
use crate::{audit, cgroup, step};
use locks::LockedNode;
use nix::fcntl::Flock;
use slurm_nsys_policy::trust;
use slurm_nsys_protocol::counters;
use slurm_nsys_protocol::lease::{self, DIRECTORY, Entry, Fact, Who};
use slurm_nsys_protocol::sample::ParanoidLevel;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub fn entries() -> Result<Vec<Entry>> {
    Ok(lease::read().map_err(because(DIRECTORY))?.0)
}

/// Returns the device node that grants the counters, and whether it lets this user in. It fails if
/// a lease on that node would not work.
pub fn counters(uid: u32) -> Result<(String, bool)> {
    let device = counters::device()?;
    trust::check_directory(counters::DIRECTORY.as_ref()).map_err(|flaw| flaw.to_string())?;
    acl::admits(&device, uid).map(|is_open| (device, is_open))
}

fn path(entry: &Entry) -> PathBuf {
    Path::new(DIRECTORY).join(entry.name())
}

fn create(path: &Path) -> Result<File> {
    let file = File::options()
        .append(true)
        .create(true)
        .custom_flags(libc::O_NOFOLLOW)
        .open(path);
    file.map_err(because("cannot write the lease down"))
}

impl AtWork {
    /// Writes a holder's entry, which is valid until the returned lock is dropped or this process
    /// dies. It is locked as `draft` first, because an unlocked entry counts as ended.
    pub fn hold(&self, entry: &Entry, draft: &Path) -> Result<Flock<File>> {
        let lock = lock_file(create(draft)?, Duration::ZERO)?;
        fs::rename(draft, path(entry)).map_err(because("cannot write the lease down"))?;
        Ok(lock)
    }

    /// Removes a holder's entry. Of the helpers that do so at once, only one logs it.
    pub fn end_holder(&self, entry: &Entry, why: &str) {
        if let Fact::Holder { resources, .. } = entry.fact
            && fs::remove_file(path(entry)).is_ok()
        {
            audit::log("release", &entry.who, &resources.names().join(","), why);
        }
    }
}

impl Node for LockedNode<'_> {
    fn entries(&mut self) -> Result<Vec<Entry>> {
        entries()
    }

    fn add(&mut self, entry: &Entry) -> Result {
        create(&path(entry)).map(drop)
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

    fn counters(&mut self, uid: u32) -> Result<(String, bool)> {
        counters(uid)
    }

    fn set_counters_open(&mut self, device: &str, uid: u32, open: bool) -> Result {
        if open {
            acl::add_reader(device, uid)
        } else {
            acl::remove_reader(device, uid)
        }
    }

    fn has_other_jobs(&mut self, job: u32) -> bool {
        let own = step::recorded().find(|step| step.record.job == job);
        cgroup::has_other_jobs(job, own.as_ref().map(|step| &step.record.cgroup))
    }
}
