//! The role of `task` that CUDA.jl runs in place of nsys.
//!
//! Most releases of CUDA.jl call `nsys start`, and throw if that is refused, as it is under `nsys
//! profile`. So the wrapper absorbs that one call, and passes all others on to the real nsys.

use slurm_nsys_job::injection;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

pub const VARIABLE: &str = "JULIA_CUDA_NSYS";
/// These are the names of two links in scratch: to our own executable, and to the real nsys.
const NAME: &str = "nsys-for-julia";
const REAL: &str = "nsys";

/// Makes the links, and returns the value for [`VARIABLE`]. `runner` is a path of our own
/// executable.
pub fn install(scratch: &Path, runner: &Path, nsys: &Path) -> io::Result<PathBuf> {
    symlink(nsys.canonicalize()?, scratch.join(REAL))?;
    symlink(runner, scratch.join(NAME)).map(|()| scratch.join(NAME))
}

/// Returns the exit status, or `None` if this process was not started by the wrapper's name.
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
