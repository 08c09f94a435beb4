//! Runs probes of the node side by side, and stops waiting for all of them at one deadline.

use slurm_nsys_job::manifest::Exit;
use slurm_nsys_node::child::{self, Limit, Output, Streams};
use slurm_nsys_protocol::text::clean;
use std::io;
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// A probe's program is killed at this time. All three timeouts count from the start of the
/// [`Clock`].
const PROGRAM_TIMEOUT: Duration = Duration::from_millis(1500);
/// Probes get longer than their programs, so that a probe whose program hung can say so and clean
/// up.
const PROBE_TIMEOUT: Duration = Duration::from_millis(1750);
/// A probe stops waiting for another one at this time, so that it has time left for its own
/// program.
const INPUT_TIMEOUT: Duration = Duration::from_millis(1000);

/// The result of a probe. The error is a clause that says why there is no result.
pub type Answer<T> = Result<T, String>;

/// The time at which the doctor started.
#[derive(Clone, Copy)]
pub struct Clock(Instant);

/// The future result of a probe. Each probe runs in a thread, since even reading a file can hang on
/// a dead mount.
#[derive(Clone)]
pub struct Pending<T> {
    slot: Arc<(Mutex<Option<Answer<T>>>, Condvar)>,
    what: &'static str,
    clock: Clock,
}

impl<T: Clone> Pending<T> {
    pub fn get(&self) -> Answer<T> {
        self.within(PROBE_TIMEOUT)
    }

    /// Waits for the result with the shorter timeout, for a probe that needs it as its input.
    pub fn get_early(&self) -> Answer<T> {
        self.within(INPUT_TIMEOUT)
    }

    fn within(&self, limit: Duration) -> Answer<T> {
        let (slot, filled) = &*self.slot;
        let slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        let waited =
            filled.wait_timeout_while(slot, limit.saturating_sub(self.clock.0.elapsed()), |slot| {
                slot.is_none()
            });
        waited
            .unwrap_or_else(PoisonError::into_inner)
            .0
            .clone()
            .unwrap_or_else(|| Err(timed_out(self.what, limit)))
    }
}

fn timed_out(what: &str, limit: Duration) -> String {
    format!("{what} did not answer within {} s", limit.as_secs_f64())
}

#[derive(Clone, Debug)]
pub enum Failure {
    /// The program took too long, or the node lacked the resources to start it.
    Unanswered(String),
    Failed(String),
}

impl From<Failure> for String {
    fn from((Failure::Unanswered(why) | Failure::Failed(why)): Failure) -> String {
        why
    }
}

/// Quotes the last line that a program printed, for the end of a message. The result is empty if it
/// printed nothing.
fn log_tail(output: &Output) -> String {
    let mut lines = output.stdout.lines().chain(output.stderr.lines());
    let last = lines.rfind(|line| !line.trim().is_empty());
    last.map_or(String::new(), |line| {
        format!(" (\"{}\")", clean(line.trim(), 300))
    })
}

impl Clock {
    pub fn start() -> Clock {
        Clock(Instant::now())
    }

    /// Starts `work` in a thread. If it does not end in time, `what` is named as the thing that did
    /// not answer.
    pub fn probe<T: Send + 'static>(
        self,
        what: &'static str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Pending<T> {
        let slot = Arc::new((Mutex::new(None), Condvar::new()));
        let fill = |(slot, filled): &(Mutex<Option<Answer<T>>>, Condvar), answer| {
            *slot.lock().unwrap_or_else(PoisonError::into_inner) = Some(answer);
            filled.notify_all();
        };
        let theirs = Arc::clone(&slot);
        if let Err(error) = thread::Builder::new().spawn(move || fill(&theirs, Ok(work()))) {
            fill(&slot, Err(format!("no thread could be started: {error}")));
        }
        Pending {
            slot,
            what,
            clock: self,
        }
    }

    /// Runs a program, and returns its stdout if it succeeds.
    pub fn ask(self, command: &mut Command) -> Result<String, Failure> {
        self.ask_as(&name_of(command), command)
    }

    /// Works like [`Clock::ask`], but calls the program `name` in a failure.
    pub fn ask_as(self, name: &str, command: &mut Command) -> Result<String, Failure> {
        match self.run(name, command)? {
            output if output.succeeded() => Ok(output.stdout),
            output => Err(Failure::Failed(format!(
                "{name} failed{}",
                log_tail(&output)
            ))),
        }
    }

    /// Runs a program, and returns the dynamic loader's message if that cannot load it.
    pub fn failure_to_load(self, command: &mut Command) -> Option<String> {
        let output = self.run(&name_of(command), command).ok()?;
        // The loader exits with 127 if a library is missing.
        (output.exit == Some(Exit::Code(127))).then(|| log_tail(&output))
    }

    /// Runs a program that is expected to fail, and returns all that it has printed.
    pub fn complaint(self, command: &mut Command) -> Result<String, Failure> {
        let output = self.run(&name_of(command), command)?;
        Ok(output.stderr + &output.stdout)
    }

    fn run(self, name: &str, command: &mut Command) -> Result<Output, Failure> {
        let deadline = self.0 + PROGRAM_TIMEOUT;
        let late = || Failure::Unanswered(timed_out(name, PROGRAM_TIMEOUT));
        if Instant::now() >= deadline {
            return Err(late());
        }
        child::run(command, Limit::Deadline(deadline), Streams::Capture)
            .map_err(|error| failure_to_start(name, &error))?
            .ok_or_else(late)
    }
}

fn name_of(command: &Command) -> String {
    command.get_program().display().to_string()
}

fn failure_to_start(name: &str, error: &io::Error) -> Failure {
    let why = format!("{name} could not be started: {error}");
    match error.raw_os_error() {
        // These errors say that the node is busy, and nothing about the program.
        Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE) => Failure::Unanswered(why),
        _ => Failure::Failed(why),
    }
}
