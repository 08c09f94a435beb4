//! Runs nsys so that neither a hang nor Ctrl-C leaves a process or an export behind.

use crate::sys;
use crate::task::scratch::measure;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::Pid;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

struct Running {
    groups: Vec<Pid>,
    folder: Option<PathBuf>,
}

static RUNNING: Mutex<Running> = Mutex::new(Running { groups: Vec::new(), folder: None });

fn running() -> MutexGuard<'static, Running> {
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn remove_on_signal(folder: &Path) {
    running().folder = Some(folder.into());
}

/// Call it before any other thread starts, so that they all inherit the blocked signals.
pub fn clean_up_on_signal() -> io::Result<()> {
    let ignored = sys::ignored_signals();
    let is_heeded = |signal: &Signal| ignored >> (*signal as i32 - 1) & 1 == 0;
    let signals: SigSet = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP].into_iter().filter(is_heeded).collect();
    signals.thread_block()?;
    let wait = move || {
        let Ok(signal) = signals.wait() else { return };
        // Held to the end, so that no other export starts.
        let running = running();
        for group in &running.groups {
            let _ = killpg(*group, Signal::SIGKILL);
            let _ = nix::sys::wait::waitpid(*group, None);
        }
        // Another thread may be adding a file.
        let _ = running.folder.as_ref().map(|folder| (0..3).any(|_| fs::remove_dir_all(folder).is_ok()));
        let _ = signals.thread_unblock();
        sys::raise(signal as i32);
    };
    thread::Builder::new().spawn(wait).map(drop)
}

/// Runs the command in `folder`, where it writes its results, with its output in `log`.
/// `None` if the folder did not grow for as long as `patience`.
pub fn run(command: &mut Command, folder: &Path, log: &Path, patience: Duration) -> io::Result<Option<ExitStatus>> {
    let log = File::create(log)?;
    command.env("TMPDIR", folder).env_remove("LD_PRELOAD").current_dir(folder);
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    let mut list = running();
    let mut child = sys::spawn_detached(command, &[])?;
    let group = Pid::from_raw(child.id() as i32);
    list.groups.push(group);
    drop(list);

    let (began, mut size, mut grown) = (Instant::now(), 0, Instant::now());
    let has_ended = loop {
        // It stays a zombie for now, which keeps its group's id from being reused.
        let has_ended = sys::ended_child(Some(group), false).is_some();
        let now = measure(folder, fs::Metadata::len);
        if std::mem::replace(&mut size, now) != now {
            grown = Instant::now();
        }
        if has_ended || grown.elapsed() > patience {
            break has_ended;
        }
        thread::sleep((began.elapsed() / 20).clamp(Duration::from_millis(2), Duration::from_millis(200)));
    };
    let _ = killpg(group, Signal::SIGKILL);
    running().groups.retain(|other| *other != group);
    Ok(Some(child.wait()?).filter(|_| has_ended))
}
