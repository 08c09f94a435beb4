//! Checks that nsys's importer can run in a container's image.
//!
//! nsys reports only "an unknown error" for an importer that lacks a library, and only after the
//! program has ended.

use super::session::Session;
use crate::context::Task;
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_node::child::{self, Limit, Streams};
use slurm_nsys_protocol::text::clean;
use std::io;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

/// The dynamic loader writes this, and then the library's name and a colon.
const LOADER_ERROR: &str = "error while loading shared libraries: ";
const TIMEOUT: Duration = Duration::from_secs(5);

/// Returns a warning if the task is in a container whose image lacks a library of the importer's.
pub fn importer_warning(task: &Task, session: &Session) -> Option<Notice> {
    let importer = session.importer().filter(|_| task.is_in_container())?;
    let errors = task
        .probe_cache
        .once(("importer", &importer), TIMEOUT, || {
            errors_of(&importer, session)
        })
        .ok()?;
    let (library, _) = errors.split_once(LOADER_ERROR)?.1.split_once(':')?;
    Some(Notice::new(
        Code::ImporterLacksLibrary,
        format!(
            "nsys's importer cannot load {} in this container, so captures will stay raw \
             (.qdstrm).",
            clean(library, 100)
        ),
        "Add that library to the image, or run slurm-nsys convert on the report directory \
         afterwards, outside the container.",
    ))
}

/// Asks the importer for its version, and returns its stderr.
fn errors_of(importer: &Path, session: &Session) -> io::Result<String> {
    let mut command = Command::new(importer);
    command
        .arg("--version")
        .env_clear()
        .envs(session.environment.iter().cloned());
    let output = child::run(&mut command, Limit::after(TIMEOUT), Streams::Capture)?;
    Ok(output.map(|output| output.stderr).unwrap_or_default())
}
