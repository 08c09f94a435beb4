//! Makes private working directories, and removes them and all child processes on a signal.
//!
//! An export holds the job's environment and is many times the size of its report, so Ctrl-C must
//! not leave one behind.

use nix::sys::signal::{SigSet, Signal};
use slurm_nsys_node::{child, sys};
use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use tempfile::TempDir;

static DIRECTORIES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn directories() -> MutexGuard<'static, Vec<PathBuf>> {
    DIRECTORIES.lock().unwrap_or_else(PoisonError::into_inner)
}

type Farewell = Box<dyn FnOnce() + Send>;
static FAREWELLS: Mutex<Vec<Farewell>> = Mutex::new(Vec::new());

fn farewells() -> MutexGuard<'static, Vec<Farewell>> {
    FAREWELLS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts something that must not simply be killed, and has `end` called on it on a signal.
pub(crate) fn start_with_farewell<T: Send + Sync + 'static>(
    start: impl FnOnce() -> io::Result<T>,
    end: fn(&T),
) -> io::Result<Arc<T>> {
    let mut farewells = farewells();
    let started = Arc::new(start()?);
    let kept = started.clone();
    farewells.push(Box::new(move || end(&kept)));
    Ok(started)
}

/// Returns at once, unless a signal is ending the process. What fails then is not worth a message.
pub(crate) fn halt_if_ending() {
    drop(farewells());
}

/// Makes a directory that only the user can enter. It is removed when it is dropped, and on a
/// signal.
pub fn private_directory(base: &Path, prefix: &str) -> io::Result<TempDir> {
    let mut directories = directories();
    let directory = tempfile::Builder::new()
        .prefix(prefix)
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir_in(base)?;
    directories.push(directory.path().into());
    Ok(directory)
}

/// Returns the signals by which a user ends a command. It leaves out those that this process
/// ignores, as it does SIGHUP under `nohup`.
pub fn termination_signals() -> SigSet {
    let ignored = sys::ignored_signals();
    let is_heeded = |signal: &Signal| ignored >> (*signal as i32 - 1) & 1 == 0;
    [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]
        .into_iter()
        .filter(is_heeded)
        .collect()
}

/// Starts a thread that waits for a termination signal, cleans up, and lets the signal end the
/// process.
///
/// Call this before any other thread starts, so that all threads inherit the blocked signals.
pub fn clean_up_on_signal() -> io::Result<()> {
    sys::reset_sigchld();
    let signals = termination_signals();
    signals.thread_block()?;
    // A file that reaches `ulimit -f` then gives an error that can be explained.
    SigSet::from(Signal::SIGXFSZ).thread_block()?;
    let wait = move || {
        let Ok(signal) = signals.wait() else { return };
        // All locks are held until the process ends, so that no other export or step starts.
        let mut farewells = farewells();
        for farewell in farewells.drain(..) {
            farewell();
        }
        let directories = directories();
        let _children = child::kill_all();
        for directory in directories.iter() {
            // A removal fails if another thread adds a file meanwhile, so it is tried again.
            let _ = (0..3).any(|_| fs::remove_dir_all(directory).is_ok());
        }
        let _ = signals.thread_unblock();
        sys::raise(signal as i32);
    };
    thread::Builder::new().spawn(wait).map(drop)
}
