//! What CUDA.jl runs as nsys. Most of its releases call `nsys start`, and throw if that is refused,
//! as it is under `nsys profile`. So that one call is absorbed, and the others reach the real nsys.

use slurm_nsys_job::injection;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

pub const VARIABLE: &str = "JULIA_CUDA_NSYS";
/// Both are links in scratch.
const NAME: &str = "nsys-for-julia";
const REAL: &str = "nsys";

/// `runner` is a path of our own binary.
pub fn install(scratch: &Path, runner: &Path, nsys: &Path) -> io::Result<PathBuf> {
    symlink(nsys.canonicalize()?, scratch.join(REAL))?;
    symlink(runner, scratch.join(NAME)).map(|()| scratch.join(NAME))
}

/// `None` unless that is the name by which we were started.
pub fn run(name: &OsStr, arguments: &[OsString], restore: impl FnOnce()) -> Option<i32> {
    let scratch = Path::new(name)
        .parent()
        .filter(|_| Path::new(name).ends_with(NAME))?;
    if arguments.first().is_some_and(|command| command == "start") {
        return Some(0);
    }
    let mut nsys = Command::new(fs::read_link(scratch.join(REAL)).unwrap_or(REAL.into()));
    // nsys finds its sessions under TMPDIR, and must not profile itself.
    nsys.args(arguments).env("TMPDIR", scratch);
    for change in injection::decode(&fs::read(scratch.join(injection::FILE)).unwrap_or_default()) {
        match env::var_os(&change.name).and_then(|current| change.undo(&current)) {
            Some(value) => nsys.env(&change.name, value),
            None => nsys.env_remove(&change.name),
        };
    }
    restore();
    slurm_nsys_protocol::text::say(&format!("cannot run nsys for Julia: {}", nsys.exec()));
    Some(1)
}
