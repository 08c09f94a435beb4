//! After a task died of SIGKILL, starts the sweeper. Runners leave their trails in a memory file,
//! which root passes on unread: only the sweeper opens the paths in it, once it is the user. The
//! same goes for the socket that holds the runners' directories, which becomes the sweeper's
//! stdout.

use crate::launch::libexec;
use crate::shared::{PINS, TRAILS};
use crate::sys::{Item, Spank};
use std::io::{Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Well under the 60 s after which Slurm, by default, drains a node whose step does not end.
const PATIENCE: Duration = Duration::from_secs(25);
/// Slurm's SIGKILL for the step can hit the sweeper too.
const TRIES: u32 = 3;

static WAS_KILLED: AtomicBool = AtomicBool::new(false);

pub fn task_ended(spank: Spank) {
    if spank
        .number(Item::TaskExitStatus)
        .map(|status| ExitStatus::from_raw(status as i32).signal())
        == Some(Some(libc::SIGKILL))
    {
        WAS_KILLED.store(true, Ordering::Relaxed);
    }
}

/// When all of the step's processes are gone.
pub fn run(spank: Spank) -> Option<()> {
    let trails = WAS_KILLED
        .load(Ordering::Relaxed)
        .then(|| TRAILS.open())??;
    let ids = [spank.number(Item::JobUid)?, spank.number(Item::JobGid)?]
        .into_iter()
        .chain(spank.groups());
    let mut sweeper = Command::new(libexec().join("sweeper"));
    let pins = PINS
        .get()
        .and_then(|pins| pins.sweepers_end.try_clone().ok());
    sweeper
        .args(ids.map(|id| id.to_string()))
        .env_clear()
        .current_dir("/")
        .stderr(Stdio::null());
    sweeper.stdout(pins.map_or(Stdio::null(), |socket| OwnedFd::from(socket).into()));
    let deadline = Instant::now() + PATIENCE;
    for _ in 0..TRIES {
        let mut input = trails.try_clone().ok()?;
        input.seek(SeekFrom::Start(0)).ok()?;
        let mut child = sweeper.stdin(input).spawn().ok()?;
        let status = loop {
            match child.try_wait().ok()? {
                Some(status) => break status,
                // It is not awaited after that: it may be stuck in a file system.
                None if Instant::now() > deadline => return child.kill().ok(),
                None => std::thread::sleep(Duration::from_millis(5)),
            }
        };
        status.signal()?;
    }
    None
}
