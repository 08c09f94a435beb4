//! Runs nsys so that neither a hang nor Ctrl-C leaves a process or an export behind.

use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::Pid;
use slurm_nsys_node::files::{free_bytes, measure};
use slurm_nsys_node::nsys::report_file::{self, Version};
use slurm_nsys_node::sys;
use slurm_nsys_protocol::text::clean;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// The default of `--timeout`, in seconds.
pub const DEFAULT_TIMEOUT: u64 = 300;
const LEAST_FREE_BYTES: u64 = 4 << 20;

struct Running {
    groups: Vec<Pid>,
    folders: Vec<PathBuf>,
}

static RUNNING: Mutex<Running> = Mutex::new(Running {
    groups: Vec::new(),
    folders: Vec::new(),
});

fn running() -> MutexGuard<'static, Running> {
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes a folder that only the user can enter. It is removed when it is dropped, and on a signal.
pub fn private_folder(base: &Path, prefix: &str) -> io::Result<TempDir> {
    let mut running = running();
    let folder = tempfile::Builder::new()
        .prefix(prefix)
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir_in(base)?;
    running.folders.push(folder.path().into());
    Ok(folder)
}

/// The signals by which a user ends a command, less those that this process ignores, as under
/// `nohup`.
pub fn ending_signals() -> SigSet {
    let ignored = sys::ignored_signals();
    let is_heeded = |signal: &Signal| ignored >> (*signal as i32 - 1) & 1 == 0;
    [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]
        .into_iter()
        .filter(is_heeded)
        .collect()
}

/// Call it before any other thread starts, so that they all inherit the blocked signals.
pub fn clean_up_on_signal() -> io::Result<()> {
    sys::heed_children();
    let signals = ending_signals();
    signals.thread_block()?;
    let wait = move || {
        let Ok(signal) = signals.wait() else { return };
        // Held to the end, so that no other export starts.
        let running = running();
        for group in &running.groups {
            let _ = killpg(*group, Signal::SIGKILL);
            let _ = nix::sys::wait::waitpid(*group, None);
        }
        for folder in &running.folders {
            // Another thread may be adding a file.
            let _ = (0..3).any(|_| fs::remove_dir_all(folder).is_ok());
        }
        let _ = signals.thread_unblock();
        sys::raise(signal as i32);
    };
    thread::Builder::new().spawn(wait).map(drop)
}

/// Runs the command in `folder`, where it writes its results, with its output in `log`.
/// `None` if the folder did not grow for as long as `patience`.
pub fn run(
    command: &mut Command,
    folder: &Path,
    log: &Path,
    patience: Duration,
) -> io::Result<Option<ExitStatus>> {
    let log = File::create(log)?;
    command
        .env("TMPDIR", folder)
        .env_remove("LD_PRELOAD")
        .current_dir(folder);
    command
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log);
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
        thread::sleep(
            (began.elapsed() / 20).clamp(Duration::from_millis(2), Duration::from_millis(200)),
        );
    };
    let _ = killpg(group, Signal::SIGKILL);
    running().groups.retain(|other| *other != group);
    Ok(Some(child.wait()?).filter(|_| has_ended))
}

/// What a command prints, unless it hangs or cannot start. `folder` takes a file for it.
pub fn answer(command: &mut Command, folder: &Path, patience: Duration) -> Option<String> {
    let file = folder.join("answer");
    run(command, folder, &file, patience).ok()??;
    Some(String::from_utf8_lossy(&fs::read(file).ok()?).into())
}

pub fn version_of(nsys: &Path, folder: &Path, patience: Duration) -> Option<Version> {
    report_file::version_in(
        answer(Command::new(nsys).arg("--version"), folder, patience)?.as_bytes(),
    )
}

/// Whether so little room is left that the failure of a command in `folder` is put down to the
/// disk.
pub fn is_out_of_room(folder: &Path) -> bool {
    free_bytes(folder) < LEAST_FREE_BYTES
}

/// The line of the log that says most.
pub fn complaint(log: &Path) -> Option<String> {
    let log = fs::read(log).ok()?;
    let log = String::from_utf8_lossy(&log);
    let lines = || {
        log.split(['\n', '\r'])
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.ends_with(']'))
    };
    let after = |start: &str| lines().find_map(|line| Some(line.split_once(start)?.1));
    let line = after("std::exception::what: ")
        .or(after("Exportation error: "))
        .or(lines().next_back())?;
    Some(clean(line, 200))
}
