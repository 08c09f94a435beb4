//! Runs the programs of an nsys install in a working directory, and explains their failures.

use slurm_nsys_node::child::{self, Limit, Streams};
use slurm_nsys_node::files::free_bytes;
use slurm_nsys_node::nsys::report_file::{self, Version};
use slurm_nsys_protocol::text::clean;
use std::fs;
use std::io;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Duration;

/// With less free space than this, a failure is blamed on the disk.
const MIN_FREE_BYTES: u64 = 4 << 20;
/// nsys puts these texts in front of the cause of a failure. The more specific one comes first.
const ERROR_PREFIXES: [&str; 2] = ["std::exception::what: ", "Exportation error: "];

/// Runs the command in `directory`, with its output in `log`. Returns `None` if it was killed
/// because it wrote nothing there for as long as `timeout`.
pub fn run(
    command: &mut Command,
    directory: &Path,
    log: &Path,
    timeout: Duration,
) -> io::Result<Option<ExitStatus>> {
    command
        .env("TMPDIR", directory)
        .env_remove("LD_PRELOAD")
        .current_dir(directory);
    let limit = Limit::NoProgress { directory, timeout };
    Ok(child::run(command, limit, Streams::Log(log))?.and_then(|output| output.status()))
}

/// Returns what a command prints, or `None` if it hangs or cannot start.
pub fn output_of(command: &mut Command, directory: &Path, timeout: Duration) -> Option<String> {
    let log = directory.join("answer");
    run(command, directory, &log, timeout).ok()??;
    Some(String::from_utf8_lossy(&fs::read(log).ok()?).into())
}

pub fn version_of(nsys: &Path, directory: &Path, timeout: Duration) -> Option<Version> {
    let output = output_of(Command::new(nsys).arg("--version"), directory, timeout)?;
    report_file::version_in(output.as_bytes())
}

pub fn is_disk_full(directory: &Path) -> bool {
    free_bytes(directory) < MIN_FREE_BYTES
}

/// Returns the error message in a log, or else its last line that is not a progress bar.
pub fn error_in_log(log: &Path) -> Option<String> {
    let log = fs::read(log).ok()?;
    let log = String::from_utf8_lossy(&log);
    let lines = || {
        log.split(['\n', '\r'])
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.ends_with(']'))
    };
    let after = |prefix: &str| lines().find_map(|line| Some(line.split_once(prefix)?.1));
    let line = ERROR_PREFIXES
        .into_iter()
        .find_map(after)
        .or(lines().next_back())?;
    Some(clean(line, 200))
}
