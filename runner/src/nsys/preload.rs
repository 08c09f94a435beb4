//! Preloads our library, `libnsys_perf.so`, into nsys's own processes.
//!
//! The library connects nsys to the perf broker, and shortens the writing of a report. It also
//! keeps nsys's agent from a crash as sampling starts, which can take a new process of the program
//! with it.

use slurm_nsys_node::nsys::environment::PRELOAD;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, io};

const NAME: &str = "libnsys_perf.so";

/// Returns the library's installed path, which a container may lack.
pub fn library() -> PathBuf {
    env::current_exe().unwrap_or_default().with_file_name(NAME)
}

/// Returns the variable that preloads the library. It goes through a link in scratch, whose path is
/// known to have no character that `LD_PRELOAD` would misread.
pub fn install(scratch: &Path) -> io::Result<(OsString, OsString)> {
    std::os::unix::fs::symlink(library(), scratch.join(NAME))?;
    Ok((PRELOAD.into(), scratch.join(NAME).into()))
}
