//! Asks the node many things at once, and stops waiting for all of them at one deadline.

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use slurm_nsys_node::sys;
use slurm_nsys_protocol::text::clean;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// Programs are killed then.
const FOR_PROGRAMS: Duration = Duration::from_millis(1500);
/// Later, so that a probe whose program hung can say so, and clean up.
const FOR_PROBES: Duration = Duration::from_millis(1750);
/// When a probe stops waiting for another, so as to have time left for its own program.
const FOR_INPUTS: Duration = Duration::from_millis(1000);
const MAX_OUTPUT: usize = 1 << 20;

/// An error is a clause that says why there is none.
pub type Answer<T> = Result<T, String>;

#[derive(Clone, Copy)]
pub struct Clock(Instant);

/// The result of a probe that runs in a thread, as even a file can hang on a dead mount.
#[derive(Clone)]
pub struct Pending<T> {
    slot: Arc<(Mutex<Option<Answer<T>>>, Condvar)>,
    what: &'static str,
    clock: Clock,
}

impl<T: Clone> Pending<T> {
    pub fn get(&self) -> Answer<T> {
        self.within(FOR_PROBES)
    }

    /// For a probe that has more to do with it.
    pub fn get_early(&self) -> Answer<T> {
        self.within(FOR_INPUTS)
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
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

#[derive(Clone, Debug)]
pub enum Failure {
    /// It took too long, or the node had no room for another process.
    Unanswered(String),
    Failed(String),
}

impl From<Failure> for String {
    fn from((Failure::Unanswered(why) | Failure::Failed(why)): Failure) -> String {
        why
    }
}

impl Output {
    pub fn last_words(&self) -> String {
        let last = self
            .stdout
            .lines()
            .chain(self.stderr.lines())
            .rfind(|line| !line.trim().is_empty());
        last.map_or(String::new(), |line| {
            format!(" (\"{}\")", clean(line.trim(), 300))
        })
    }
}

impl Clock {
    pub fn start() -> Clock {
        Clock(Instant::now())
    }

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

    /// What a program prints, if it succeeds.
    pub fn ask(self, command: &mut Command) -> Result<String, Failure> {
        let output = self.run(command)?;
        match output.code {
            Some(0) => Ok(output.stdout),
            _ => Err(Failure::Failed(format!(
                "{} failed{}",
                name_of(command),
                output.last_words()
            ))),
        }
    }

    /// Nothing of the program's process group outlives this call.
    pub fn run(self, command: &mut Command) -> Result<Output, Failure> {
        let name = name_of(command);
        let is_late = || self.0.elapsed() >= FOR_PROGRAMS;
        let late = || Failure::Unanswered(timed_out(&name, FOR_PROGRAMS));
        let failed = |error: io::Error| {
            let is_busy = matches!(
                error.raw_os_error(),
                Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE)
            );
            let failure = if is_busy {
                Failure::Unanswered
            } else {
                Failure::Failed
            };
            failure(format!("{name} could not be started: {error}"))
        };
        if is_late() {
            return Err(late());
        }
        let ((mut stdout, out), (mut stderr, err)) =
            (Sink::new().map_err(failed)?, Sink::new().map_err(failed)?);
        let mut child =
            sys::spawn_detached(command.stdin(Stdio::null()).stdout(out).stderr(err), &[])
                .map_err(failed)?;
        let pid = Pid::from_raw(child.id() as i32);
        // It is reaped only after the kill, so the group's number cannot be another's by then.
        let has_ended = || sys::ended_child(Some(pid), false).is_some();
        let ended = loop {
            let ended = has_ended();
            stdout.drain();
            stderr.drain();
            if ended || is_late() {
                break ended;
            }
            thread::sleep(Duration::from_millis(2));
        };
        let _ = killpg(pid, Signal::SIGKILL);
        // One that is stuck in a driver does not die at once, and is not waited for.
        (0..25)
            .take_while(|_| !has_ended())
            .for_each(|_| thread::sleep(Duration::from_millis(2)));
        let code = child
            .try_wait()
            .ok()
            .flatten()
            .and_then(|status| status.code());
        if ended {
            Ok(Output {
                code,
                stdout: stdout.text(),
                stderr: stderr.text(),
            })
        } else {
            Err(late())
        }
    }
}

fn name_of(command: &Command) -> String {
    Path::new(command.get_program()).display().to_string()
}

/// Keeps the start of an output. A program that floods it then blocks, until it is killed.
struct Sink(PipeReader, Vec<u8>);

impl Sink {
    fn new() -> io::Result<(Sink, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok((Sink(reader, Vec::new()), writer))
    }

    fn drain(&mut self) {
        let _ = (&self.0)
            .take((MAX_OUTPUT - self.1.len()) as u64)
            .read_to_end(&mut self.1);
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.1).into()
    }
}
