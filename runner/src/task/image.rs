//! Checks that nsys's importer can run in a container's image.
//!
//! nsys reports only "an unknown error" for an importer that lacks a library, and only after the
//! program has ended.

use super::channel::readable;
use super::job::Job;
use super::profiler::Profiler;
use crate::sys;
use slurm_nsys_protocol::text::clean;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

/// The dynamic loader writes this, and then the library's name and a colon.
const LOADER_ERROR: &str = "error while loading shared libraries: ";
const TIMEOUT: Duration = Duration::from_secs(5);

/// Returns a warning if the task is in a container whose image lacks a library of the importer's.
pub fn importer_warning(job: &Job, profiler: &Profiler) -> Option<String> {
    let importer = profiler.importer().filter(|_| job.is_in_container())?;
    let errors = job
        .answers
        .once(("importer", &importer), TIMEOUT, || {
            first_errors(&importer, profiler)
        })
        .ok()?;
    let (library, _) = errors.split_once(LOADER_ERROR)?.1.split_once(':')?;
    Some(format!(
        "nsys's importer cannot load {} in this container, so captures will stay raw (.qdstrm). \
         Add that library to the image, or run slurm-nsys convert on the report directory \
         afterwards, outside the container.",
        clean(library, 100)
    ))
}

/// Asks the importer for its version, and returns the start of its stderr.
fn first_errors(importer: &Path, profiler: &Profiler) -> io::Result<String> {
    let mut command = Command::new(importer);
    command
        .arg("--version")
        .env_clear()
        .envs(profiler.environment.iter().cloned());
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    // The supervisor reaps it.
    let mut child = sys::spawn_detached(&mut command, &[])?;
    let (mut errors, mut bytes) = (
        child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?,
        [0; 4096],
    );
    let length = if readable(&[errors.as_fd()], Some(TIMEOUT))[0] {
        errors.read(&mut bytes)
    } else {
        Ok(0)
    };
    let _ = child.kill();
    Ok(String::from_utf8_lossy(&bytes[..length?]).into_owned())
}
