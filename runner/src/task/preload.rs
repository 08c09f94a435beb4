//! Our library for nsys's own processes. It leads to the perf broker, shortens the writing of a
//! report, and keeps the agent from a crash as sampling starts, which can take a new process of the
//! program with it.

use slurm_nsys_node::nsys::environment::PRELOAD;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, io};

const NAME: &str = "libnsys_perf.so";

/// A container may lack it.
pub fn library() -> PathBuf {
    env::current_exe().unwrap_or_default().with_file_name(NAME)
}

/// The variable that preloads it. Unlike the installation's path, that of scratch is known to be
/// fit for that.
pub fn install(scratch: &Path) -> io::Result<(OsString, OsString)> {
    std::os::unix::fs::symlink(library(), scratch.join(NAME))?;
    Ok((PRELOAD.into(), scratch.join(NAME).into()))
}
