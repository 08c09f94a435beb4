//! Runs a child process that may hang.
//!
//! nsys, squeue and programs that wait for the GPU driver all hang at times. [`run`] is the one way
//! in which code that runs as the user waits for such a program. The setuid helper has a smaller
//! version of its own, so that an audit of root code need not read this crate.

use crate::files::measure;
use crate::sys::{self, ChildState};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use slurm_nsys_job::manifest::Exit;
use std::fs::{self, File};
use std::io::{self, PipeReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// The most that is kept of a captured stream. A program that writes more blocks until its time is
/// up.
const MAX_OUTPUT: usize = 1 << 20;
const SHORTEST_POLL: Duration = Duration::from_millis(2);
const LONGEST_POLL: Duration = Duration::from_millis(200);
/// A process that is stuck in a driver does not die at once, and is not awaited for longer than
/// this.
const TIME_TO_DIE: Duration = Duration::from_millis(50);

/// The process groups that [`run`] is waiting for.
static RUNNING: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

/// Says when a child counts as hung.
#[derive(Clone, Copy)]
pub enum Limit<'a> {
    Deadline(Instant),
    /// The size of the files below `directory` has not changed for as long as `timeout`.
    NoProgress {
        directory: &'a Path,
        timeout: Duration,
    },
}

impl Limit<'_> {
    pub fn after(timeout: Duration) -> Self {
        Limit::Deadline(Instant::now() + timeout)
    }
}

/// Says where a child's stdout and stderr go.
#[derive(Clone, Copy)]
pub enum Streams<'a> {
    Capture,
    /// Both go to this file, which is created anew.
    Log(&'a Path),
}

/// What a child did that ended within its limit.
#[derive(Clone, Debug, PartialEq)]
pub struct Output {
    /// This is `None` if another thread reaped the child, as the runner's supervisor does.
    pub exit: Option<Exit>,
    /// The streams are empty unless they were captured.
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn succeeded(&self) -> bool {
        self.exit == Some(Exit::Code(0))
    }
}

/// Runs the command in a session of its own, and returns `None` if it reaches the limit.
///
/// The child's whole process group is killed before this returns, unless another thread has reaped
/// the child.
pub fn run(command: &mut Command, limit: Limit, streams: Streams) -> io::Result<Option<Output>> {
    let mut captures = redirect(command, streams)?;
    let child = {
        let mut running = running();
        let child = Pid::from_raw(sys::spawn_detached(command, &[])?.id() as i32);
        running.push(child);
        child
    };
    let mut timer = Timer::start(limit);
    let state = loop {
        let state = sys::child_state(child);
        for capture in &mut captures {
            capture.drain();
        }
        if state != ChildState::Running || timer.has_expired() {
            break state;
        }
        thread::sleep(timer.poll_interval());
    };
    // Until the child is reaped, no other process group can get its id.
    if state != ChildState::Reaped {
        let _ = killpg(child, Signal::SIGKILL);
    }
    running().retain(|other| *other != child);
    reap(child);
    let exit = match state {
        ChildState::Running => return Ok(None),
        ChildState::Ended(exit) => Some(exit),
        ChildState::Reaped => None,
    };
    let [stdout, stderr] =
        [0, 1].map(|stream| captures.get(stream).map(Capture::text).unwrap_or_default());
    Ok(Some(Output {
        exit,
        stdout,
        stderr,
    }))
}

/// Kills all children that [`run`] is waiting for, in any thread. No other starts while the result
/// is held.
pub fn kill_all() -> impl Sized {
    let running = running();
    for child in running.iter() {
        let _ = killpg(*child, Signal::SIGKILL);
        reap(*child);
    }
    running
}

fn running() -> MutexGuard<'static, Vec<Pid>> {
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}

fn reap(child: Pid) {
    let deadline = Instant::now() + TIME_TO_DIE;
    while sys::child_state(child) == ChildState::Running && Instant::now() < deadline {
        thread::sleep(SHORTEST_POLL);
    }
    sys::ended_child(Some(child), true);
}

/// Returns the captures of stdout and stderr, or none.
fn redirect(command: &mut Command, streams: Streams) -> io::Result<Vec<Capture>> {
    command.stdin(Stdio::null());
    match streams {
        Streams::Capture => {
            let ((stdout, stdout_writer), (stderr, stderr_writer)) = (io::pipe()?, io::pipe()?);
            command.stdout(stdout_writer).stderr(stderr_writer);
            Ok(vec![Capture::new(stdout)?, Capture::new(stderr)?])
        }
        Streams::Log(path) => {
            let log = File::create(path)?;
            command.stdout(log.try_clone()?).stderr(log);
            Ok(Vec::new())
        }
    }
}

struct Timer<'a> {
    limit: Limit<'a>,
    started: Instant,
    size: u64,
    last_progress: Instant,
}

impl<'a> Timer<'a> {
    fn start(limit: Limit<'a>) -> Self {
        let now = Instant::now();
        Timer {
            limit,
            started: now,
            size: 0,
            last_progress: now,
        }
    }

    fn has_expired(&mut self) -> bool {
        match self.limit {
            Limit::Deadline(deadline) => Instant::now() >= deadline,
            Limit::NoProgress { directory, timeout } => {
                let size = measure(directory, fs::Metadata::len);
                if size != self.size {
                    (self.size, self.last_progress) = (size, Instant::now());
                }
                self.last_progress.elapsed() > timeout
            }
        }
    }

    /// Measuring a directory has a cost, so a child that has run for long is looked at less often.
    fn poll_interval(&self) -> Duration {
        match self.limit {
            Limit::Deadline(_) => SHORTEST_POLL,
            Limit::NoProgress { .. } => {
                (self.started.elapsed() / 20).clamp(SHORTEST_POLL, LONGEST_POLL)
            }
        }
    }
}

struct Capture {
    pipe: PipeReader,
    bytes: Vec<u8>,
}

impl Capture {
    fn new(pipe: PipeReader) -> io::Result<Capture> {
        fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Capture {
            pipe,
            bytes: Vec::new(),
        })
    }

    fn drain(&mut self) {
        let space = MAX_OUTPUT - self.bytes.len();
        let _ = (&self.pipe).take(space as u64).read_to_end(&mut self.bytes);
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AMPLE: Duration = Duration::from_secs(60);
    const SHORT: Duration = Duration::from_millis(50);

    fn shell(script: &str, limit: Limit, streams: Streams) -> Option<Output> {
        run(Command::new("/bin/sh").args(["-c", script]), limit, streams).unwrap()
    }

    #[test]
    fn the_status_and_both_streams_are_returned() {
        let output = shell(
            "echo out; echo err >&2; exit 3",
            Limit::after(AMPLE),
            Streams::Capture,
        );
        let expected = Output {
            exit: Some(Exit::Code(3)),
            stdout: "out\n".into(),
            stderr: "err\n".into(),
        };
        assert_eq!(output, Some(expected));
    }

    #[test]
    fn a_child_that_sleeps_or_floods_is_given_up_at_the_deadline() {
        assert_eq!(
            shell("sleep 600", Limit::after(SHORT), Streams::Capture),
            None
        );
        assert_eq!(shell("yes", Limit::after(SHORT), Streams::Capture), None);
    }

    #[test]
    fn a_child_that_writes_nothing_is_given_up_and_its_log_stays() {
        let directory = tempfile::tempdir().unwrap();
        let log = directory.path().join("log");
        let limit = Limit::NoProgress {
            directory: directory.path(),
            timeout: SHORT,
        };
        assert_eq!(shell("sleep 600", limit, Streams::Log(&log)), None);
        assert!(log.is_file());
    }

    #[test]
    fn a_background_process_does_not_outlive_the_call() {
        let output = shell("sleep 600 & echo $!", Limit::after(AMPLE), Streams::Capture).unwrap();
        let command_line = format!("/proc/{}/cmdline", output.stdout.trim());
        let deadline = Instant::now() + AMPLE;
        // A process that has died has an empty command line until it is reaped.
        while fs::read(&command_line).is_ok_and(|words| !words.is_empty()) {
            assert!(Instant::now() < deadline, "it still runs");
            thread::sleep(SHORTEST_POLL);
        }
    }
}
