//! Runs a command of Slurm in the background, with its output in a log.

use crate::workload::spec;
use serde::de::DeserializeOwned;
use slurm_nsys_node::child::{Child, Limit, Streams};
use slurm_nsys_protocol::text::clean;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

/// A healthy step takes a few seconds.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(60);
/// srun gets this long to end its step before it is killed.
pub const END_TIMEOUT: Duration = Duration::from_secs(10);

/// A running command. Dropping it ends the command.
pub struct Running {
    child: Child,
    log: PathBuf,
}

fn read_log(log: &Path) -> String {
    String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into()
}

impl Running {
    pub fn start(mut command: Command, log: PathBuf) -> io::Result<Running> {
        let child = Child::start(&mut command, Streams::Log(&log))?;
        Ok(Running { child, log })
    }

    pub fn output(&self) -> String {
        read_log(&self.log)
    }

    /// Waits for the command to end, and returns false if it has not ended in time.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        self.child.wait(Limit::after(timeout))
    }

    /// Waits like [`Running::wait`], but also returns true once `is_ready` accepts the output so
    /// far.
    pub fn wait_until(&mut self, limit: Limit, is_ready: impl Fn(&str) -> bool) -> bool {
        self.child
            .wait_until(limit, || is_ready(&read_log(&self.log)))
    }

    /// Waits for a step to succeed, and returns what its workload printed.
    pub fn finish<T: DeserializeOwned>(mut self) -> Result<T, String> {
        self.wait(STEP_TIMEOUT);
        match self.child.status() {
            Some(status) if status.success() => self.printed(),
            _ => Err(self.failure()),
        }
    }

    /// Returns what the workload has printed, or else a clause that says how srun ended.
    pub fn printed<T: DeserializeOwned>(&self) -> Result<T, String> {
        spec::printed(&self.output()).ok_or_else(|| self.failure())
    }

    /// Returns a clause that says how srun ended, with the last lines of its log.
    pub fn failure(&self) -> String {
        let output = self.output();
        // srun's lines about queueing and allocating the job explain no failure.
        let matters = |line: &&str| !line.trim().is_empty() && !line.starts_with("srun: job ");
        let lines: Vec<&str> = output.lines().filter(matters).collect();
        let log_tail = clean(&lines[lines.len().saturating_sub(3)..].join(" "), 600);
        match self.child.status() {
            Some(status) => format!("srun ended with {status} (\"{log_tail}\")"),
            None => format!(
                "the step did not end within {} s (\"{log_tail}\")",
                STEP_TIMEOUT.as_secs()
            ),
        }
    }
}

impl Drop for Running {
    /// On SIGTERM, srun ends its step, or withdraws a job that is still pending.
    fn drop(&mut self) {
        self.child.terminate(END_TIMEOUT);
    }
}
