//! Runs the kit's commands, each with a log and a time limit, and all within one deadline.

use crate::journal::{Journal, Ran};
use crate::machine::Account;
use anyhow::Result;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// With the search for nsys before it and the packing after it, a run stays under 8 minutes.
const ALL_COMMANDS: Duration = Duration::from_secs(400);
/// How long a command gets between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
pub const POLL: Duration = Duration::from_millis(20);
/// The variables that the commands inherit. nsys stores the environment in each report, so no other may pass.
const INHERITED: [&str; 7] = [
    "LD_LIBRARY_PATH",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "CUDA_HOME",
    "PYTHONPATH",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
];

/// Names the command in the environment of all that it starts.
const MARK: &str = "SLURM_NSYS_KIT_COMMAND";

/// A command in a process group of its own. Dropping it ends that group, and all else that the command started.
pub struct Process {
    child: Child,
    /// The value of [`MARK`].
    mark: PathBuf,
}

impl Process {
    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            let start = Instant::now();
            if !self.has_ended() {
                let _ = killpg(Pid::from_raw(self.child.id() as i32), signal);
            }
            while !self.has_ended() && start.elapsed() < GRACE {
                std::thread::sleep(POLL);
            }
        }
        // The agent of nsys leaves the group. If it stayed, it would slow down the commands that are timed next.
        let entry = format!("{MARK}={}", self.mark.display());
        for file in glob::glob("/proc/[0-9]*/environ")
            .into_iter()
            .flatten()
            .flatten()
        {
            let is_marked = std::fs::read(&file).is_ok_and(|all| {
                all.split(|byte| *byte == 0)
                    .any(|one| one == entry.as_bytes())
            });
            if let Some(pid) = file
                .iter()
                .nth(2)
                .and_then(|pid| pid.to_str()?.parse().ok())
                .filter(|_| is_marked)
            {
                let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
            }
        }
    }
}

pub struct Shell {
    /// The working folder of the commands, and the place of their logs.
    pub results: PathBuf,
    pub environment: BTreeMap<&'static str, OsString>,
    pub journal: Journal,
    /// Holds a folder for each account, which is its HOME and TMPDIR.
    homes: PathBuf,
    deadline: Instant,
    is_interrupted: Arc<AtomicBool>,
}

impl Shell {
    pub fn new(results: PathBuf, homes: PathBuf, journal: Journal) -> Result<Shell> {
        let is_interrupted = Arc::new(AtomicBool::new(false));
        for signal in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM] {
            signal_hook::flag::register(signal as i32, Arc::clone(&is_interrupted))?;
        }
        let inherited = INHERITED
            .into_iter()
            .filter_map(|name| Some((name, std::env::var_os(name)?)));
        let environment = inherited.chain([("LANG", "C.UTF-8".into())]).collect();
        Ok(Shell {
            results,
            environment,
            journal,
            homes,
            deadline: Instant::now() + ALL_COMMANDS,
            is_interrupted,
        })
    }

    pub fn time_left(&self) -> Duration {
        match self.is_interrupted.load(Ordering::Relaxed) {
            true => Duration::ZERO,
            false => self.deadline.saturating_duration_since(Instant::now()),
        }
    }

    /// Starts a command, with its output in `NAME.log`.
    pub fn start(&self, name: &str, account: Account, words: &[&str]) -> io::Result<Process> {
        let home = self.homes.join(account.uid.to_string());
        std::fs::create_dir_all(&home)?;
        std::os::unix::fs::chown(&home, Some(account.uid), Some(account.gid))?;
        let mark = self.results.join(format!("{name}.log"));
        let log = File::create(&mark)?;
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .env_clear()
            .envs(&self.environment)
            .envs([("HOME", &home), ("TMPDIR", &home)]);
        command
            .uid(account.uid)
            .gid(account.gid)
            .process_group(0)
            .current_dir(&self.results)
            .env(MARK, &mark);
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .map(|child| Process { child, mark })
    }

    /// Runs a command to its end, and notes that in the journal. Tells whether it succeeded.
    pub fn run(&mut self, name: &str, account: Account, limit: u64, words: &[&str]) -> bool {
        let start = Instant::now();
        let limit = Duration::from_secs(limit);
        let failure = self.finish(name, account, limit, words).err();
        let is_cut_short =
            failure.is_some() && (start.elapsed() > limit || self.time_left().is_zero());
        let ran = Ran {
            name: name.into(),
            seconds: start.elapsed().as_secs_f64(),
            failure,
            is_cut_short,
        };
        println!(
            "{name}: {}, {:.1} s",
            ran.failure.as_deref().unwrap_or("done"),
            ran.seconds
        );
        self.journal.commands.push(ran.clone());
        ran.failure.is_none()
    }

    fn finish(
        &self,
        name: &str,
        account: Account,
        limit: Duration,
        words: &[&str],
    ) -> Result<(), String> {
        let start = Instant::now();
        if self.time_left().is_zero() {
            return Err("not started, as the kit was interrupted or out of time".into());
        }
        let mut process = self
            .start(name, account, words)
            .map_err(|error| format!("cannot run {}: {error}", words[0]))?;
        while !process.has_ended() {
            if start.elapsed() > limit || self.time_left().is_zero() {
                return Err(format!("stopped after {} s", start.elapsed().as_secs()));
            }
            std::thread::sleep(POLL);
        }
        let status = process.child.wait().map_err(|error| error.to_string())?;
        if status.success() {
            Ok(())
        } else {
            Err(status.to_string())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_runs_out_of_time_is_noted_and_leaves_no_daemon() {
        let folder = tempfile::tempdir().unwrap();
        let mut shell = Shell::new(
            folder.path().into(),
            folder.path().into(),
            Journal::default(),
        )
        .unwrap();
        let own = Account {
            uid: nix::unistd::getuid().as_raw(),
            gid: nix::unistd::getgid().as_raw(),
        };
        // The daemon holds the lock for as long as it lives.
        assert!(!shell.run(
            "slow",
            own,
            2,
            &["sh", "-c", "setsid flock lock sleep 60 & sleep 60"]
        ));
        assert!(
            shell.journal.commands[0]
                .failure
                .as_ref()
                .unwrap()
                .starts_with("stopped after")
        );
        assert!(shell.run(
            "free",
            own,
            30,
            &["sh", "-c", "test -e lock && flock lock true"]
        ));
    }
}
