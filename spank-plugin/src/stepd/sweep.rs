//! Starts the sweeper at the end of a step in which a task died of SIGKILL, or has asked for it.
//!
//! The sweeper's stdin is the file of recovery records, and its stdout is the socket that holds the
//! runners' directories. Root passes both on unread. The sweeper uses them only after it has become
//! the user.

use super::shared::{PINS, RECOVERY_RECORDS, SWEEP_REQUEST};
use crate::child::wait_or_kill;
use crate::paths::libexec;
use crate::sys::{Item, Spank};
use slurm_nsys_policy::trust;
use std::io::{Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// How long the sweeper may take in all. By default, Slurm drains a node whose step takes 60 s to
/// end.
const TIMEOUT: Duration = Duration::from_secs(25);
/// How often the sweeper is started, since Slurm's SIGKILL for the step can hit it too.
const TRIES: u32 = 3;

static WAS_KILLED: AtomicBool = AtomicBool::new(false);

/// Notes whether the task that has just ended was killed.
pub fn task_ended(spank: Spank) {
    if let Some(status) = spank.number(Item::TaskExitStatus)
        && ExitStatus::from_raw(status as i32).signal() == Some(libc::SIGKILL)
    {
        WAS_KILLED.store(true, Ordering::Relaxed);
    }
}

/// Runs the sweeper if it is needed. Call this when all of the step's processes are gone.
pub fn run(spank: Spank) -> Option<()> {
    let is_requested = SWEEP_REQUEST
        .open()
        .and_then(|file| file.metadata().ok())
        .is_some_and(|file| file.len() > 0);
    if !WAS_KILLED.load(Ordering::Relaxed) && !is_requested {
        return None;
    }
    let records = RECOVERY_RECORDS.open()?;
    let ids = [spank.number(Item::JobUid)?, spank.number(Item::JobGid)?]
        .into_iter()
        .chain(spank.groups());
    // The sweeper starts as root.
    let mut sweeper = Command::new(trust::check_program(&libexec().join("sweeper")).ok()?);
    let pins = PINS
        .get()
        .and_then(|pins| pins.sweepers_end.try_clone().ok());
    sweeper
        .args(ids.map(|id| id.to_string()))
        .env_clear()
        .current_dir("/")
        .stderr(Stdio::null());
    sweeper.stdout(pins.map_or(Stdio::null(), |socket| OwnedFd::from(socket).into()));
    let deadline = Instant::now() + TIMEOUT;
    for _ in 0..TRIES {
        let mut input = records.try_clone().ok()?;
        input.seek(SeekFrom::Start(0)).ok()?;
        let status = wait_or_kill(sweeper.stdin(input).spawn().ok()?, deadline)?;
        if status.signal().is_none() {
            break;
        }
    }
    Some(())
}
