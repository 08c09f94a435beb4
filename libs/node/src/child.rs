//! Runs a child process that may hang.
//!
//! nsys, squeue and programs that wait for the GPU driver all hang at times. [`run`] is the one way
//! in which code that runs as the user waits for such a program. A caller that needs several
//! children at once uses [`Child`], on which `run` is built. The setuid helper has a smaller
//! version of its own, so that an audit of root code need not read this crate.

use crate::files::measure;
use crate::sys::{self, ChildState, Ended};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use slurm_nsys_job::manifest::Exit;
use std::fs::{self, File};
use std::io::{self, PipeReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};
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

/// The process groups of all children that have been started and not yet cleaned up.
static RUNNING: Mutex<Vec<Pid>> = Mutex::new(Vec::new());
/// Each start of a child holds this lock for reading, and [`kill_all`] holds it for writing. Starts
/// must not exclude each other, since one can hang on a dead mount.
static STARTS: RwLock<()> = RwLock::new(());

/// Says when a child counts as hung.
#[derive(Clone, Copy)]
pub enum Limit<'a> {
    Deadline(Instant),
    /// The size of the files below `directory` has not changed for as long as `timeout`.
    NoProgress {
        directory: &'a Path,
        timeout: Duration,
    },
    /// The child may take as long as it likes, as an srun may that waits in the queue.
    Never,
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
    pub dumped_core: bool,
    /// The streams are empty unless they were captured.
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn succeeded(&self) -> bool {
        self.exit == Some(Exit::Code(0))
    }

    /// Returns the end of the child in the form that the standard library prints.
    pub fn status(&self) -> Option<ExitStatus> {
        Some(exit_status(self.exit?, self.dumped_core))
    }
}

/// Runs the command in a session of its own, and returns `None` if it reaches the limit.
///
/// The child's whole process group is killed before this returns, unless another thread has reaped
/// the child.
pub fn run(command: &mut Command, limit: Limit, streams: Streams) -> io::Result<Option<Output>> {
    let mut child = Child::start(command.stdin(Stdio::null()), streams)?;
    if !child.wait(limit) {
        return Ok(None);
    }
    let ended = child.ended();
    let [stdout, stderr] = [0, 1].map(|stream| {
        child
            .captures
            .get(stream)
            .map(Capture::text)
            .unwrap_or_default()
    });
    Ok(Some(Output {
        exit: ended.map(|ended| ended.exit),
        dumped_core: ended.is_some_and(|ended| ended.dumped_core),
        stdout,
        stderr,
    }))
}

/// A child that runs in the background, in a session of its own. Dropping it kills its whole
/// process group.
pub struct Child {
    pid: Pid,
    captures: Vec<Capture>,
    /// Once the child is reaped, its pid may belong to another process and must not be used.
    is_reaped: bool,
}

impl Child {
    /// Starts the command, with the stdin that the caller has given it.
    pub fn start(command: &mut Command, streams: Streams) -> io::Result<Child> {
        let captures = redirect(command, streams)?;
        let _start = STARTS.read().unwrap_or_else(PoisonError::into_inner);
        let pid = Pid::from_raw(sys::spawn_detached(command, &[])?.id() as i32);
        running().push(pid);
        Ok(Child {
            pid,
            captures,
            is_reaped: false,
        })
    }

    /// Waits for the child to end. Returns false if it reaches the limit, and leaves it running.
    pub fn wait(&mut self, limit: Limit) -> bool {
        self.wait_until(limit, || false)
    }

    /// Waits like [`Child::wait`], but also returns true as soon as `is_ready` holds.
    pub fn wait_until(&mut self, limit: Limit, mut is_ready: impl FnMut() -> bool) -> bool {
        let mut timer = Timer::start(limit);
        loop {
            let is_running = self.is_running();
            for capture in &mut self.captures {
                capture.drain();
            }
            if !is_running || is_ready() {
                return true;
            }
            if timer.has_expired() {
                return false;
            }
            thread::sleep(timer.poll_interval());
        }
    }

    /// Returns how the child ended, or `None` if it still runs or has been reaped.
    pub fn status(&self) -> Option<ExitStatus> {
        self.ended()
            .map(|ended| exit_status(ended.exit, ended.dumped_core))
    }

    /// Sends the child SIGTERM, and SIGKILL if it has not ended after `timeout`.
    ///
    /// The rest of its process group is spared. srun keeps a process there that cancels the job if
    /// srun is killed.
    pub fn terminate(&mut self, timeout: Duration) {
        if self.is_running() {
            sys::send_signal(self.pid, libc::SIGTERM);
            if !self.wait(Limit::after(timeout)) {
                sys::send_signal(self.pid, libc::SIGKILL);
            }
        }
        self.release();
    }

    fn is_running(&mut self) -> bool {
        if self.is_reaped {
            return false;
        }
        let state = sys::child_state(self.pid);
        if state == ChildState::Reaped {
            self.is_reaped = true;
            running().retain(|other| *other != self.pid);
        }
        state == ChildState::Running
    }

    fn ended(&self) -> Option<Ended> {
        if self.is_reaped {
            return None;
        }
        Some(sys::ended_child(Some(self.pid), false)?.1)
    }

    /// Takes the child off the list of [`kill_all`], and reaps it.
    fn release(&mut self) {
        if !std::mem::replace(&mut self.is_reaped, true) {
            running().retain(|other| *other != self.pid);
            reap(self.pid);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Until the child is reaped, no other process group can get its id.
        if self.is_running() || !self.is_reaped {
            let _ = killpg(self.pid, Signal::SIGKILL);
        }
        self.release();
    }
}

/// Kills the process groups of all children, in any thread. While the result is held, no child
/// starts, and no thread learns that its child has died.
pub fn kill_all() -> impl Sized {
    let starts = STARTS.write().unwrap_or_else(PoisonError::into_inner);
    let running = running();
    for child in running.iter() {
        let _ = killpg(*child, Signal::SIGKILL);
        reap(*child);
    }
    (starts, running)
}

fn exit_status(exit: Exit, dumped_core: bool) -> ExitStatus {
    const CORE_FLAG: i32 = 0x80;
    ExitStatus::from_raw(match exit {
        Exit::Code(code) => code << 8,
        Exit::Signal(signal) if dumped_core => signal | CORE_FLAG,
        Exit::Signal(signal) => signal,
    })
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
            Limit::Never => false,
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
            Limit::NoProgress { .. } | Limit::Never => {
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
            dumped_core: false,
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
    fn a_background_child_is_awaited_until_it_is_ready_and_gets_sigterm_first() {
        let directory = tempfile::tempdir().unwrap();
        let log = directory.path().join("log");
        let mut command = Command::new("/bin/sh");
        command.args([
            "-c",
            "trap 'echo ending; exit' TERM; echo ready; while :; do sleep 0.01; done",
        ]);
        let mut child = Child::start(&mut command, Streams::Log(&log)).unwrap();
        let logged = || fs::read_to_string(&log).unwrap();
        assert!(child.wait_until(Limit::after(AMPLE), || logged() == "ready\n"));
        assert_eq!(child.status(), None);
        child.terminate(AMPLE);
        assert_eq!(logged(), "ready\nending\n");
    }

    #[test]
    fn a_status_prints_as_that_of_the_standard_library() {
        for script in ["exit 3", "kill -KILL $$"] {
            let output = shell(script, Limit::after(AMPLE), Streams::Capture).unwrap();
            let expected = Command::new("/bin/sh")
                .args(["-c", script])
                .status()
                .unwrap();
            assert_eq!(output.status(), Some(expected));
        }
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
