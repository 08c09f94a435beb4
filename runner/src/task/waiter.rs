//! Hears of all that happens while the program runs, and keeps track of it for the collector.

use super::channel::Channel;
use super::profiler::Profiler;
use super::record::Record;
use super::supervisor::Event;
use super::supervisor::forward::{EarlySignal, HOLD_POLL, MAX_HOLD};
use super::watchdog::{FINISH_TICKS, Watchdog};
use crate::sys::Ended;
use nix::unistd::Pid;
use slurm_nsys_job::manifest::Exit;
use slurm_nsys_node::control::{self, ControlCommand, Limit};
use slurm_nsys_node::files::files_in;
use slurm_nsys_protocol::text::say;
use std::collections::VecDeque;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant, SystemTime};

/// In seconds: a node tells of its progress when the clock shows a multiple of this.
const PROGRESS_EVERY: u64 = 30;
const PROGRESS_AFTER: Duration = Duration::from_secs(5);
/// How long a command may take to reach nsys's agent. It is less than the watchdog allows a
/// sleeping nsys.
const COMMAND_ARRIVES: Duration = Duration::from_secs(10);

/// Why collection ends before the program does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    WindowClosed,
    Ordered,
    Signal(i32),
    TimeIsUp(Limit),
    ScratchIsFull,
    TooManyRanges,
}

pub struct Waiter {
    pub profiler: Profiler,
    pub record: Record,
    events: Receiver<Event>,
    pub started: Instant,
    /// Set once the program has ended; to `None` if its status was lost.
    pub program: Option<Option<Ended>>,
    pub ran_for: Option<Duration>,
    nsys: Pid,
    pub nsys_exit: Option<Exit>,
    /// `nsys start`, `nsys stop` or the importer.
    command: Option<(Pid, Option<Exit>)>,
    command_started: Instant,
    /// After the program's end. Closing it lets the shim exit, and that makes nsys write its
    /// report.
    shim: Option<Channel>,
    pub orders: VecDeque<(ControlCommand, UnixStream)>,
    /// The first that came.
    pub reason: Option<Reason>,
    /// The signals that may have cost events, each once.
    pub early_signals: Vec<EarlySignal>,
    /// Runs from the program's end.
    watchdog: Option<Watchdog>,
    pub has_hung: bool,
    writing_since: Option<Instant>,
    right_to_speak: Option<UnixDatagram>,
}

impl Waiter {
    pub fn new(profiler: Profiler, record: Record, events: Receiver<Event>, nsys: Pid) -> Waiter {
        Waiter {
            profiler,
            record,
            events,
            started: Instant::now(),
            program: None,
            ran_for: None,
            nsys,
            nsys_exit: None,
            command: None,
            command_started: Instant::now(),
            shim: None,
            orders: VecDeque::new(),
            reason: None,
            early_signals: Vec::new(),
            watchdog: None,
            has_hung: false,
            writing_since: None,
            right_to_speak: None,
        }
    }

    /// Until the next event, but for no longer than this.
    pub fn wait(&mut self, limit: Duration) {
        let tick = self
            .watchdog
            .as_ref()
            .map_or(limit, Watchdog::until_next_tick);
        match self.events.recv_timeout(limit.min(tick)) {
            Ok(event) => self.take_note(event),
            Err(_) => self.look_at_nsys(),
        }
        self.release_shim();
    }

    /// If the shim's exit and an `nsys stop` reach the agent together, nsys can spoil the capture.
    fn release_shim(&mut self) {
        let is_on_its_way = matches!(self.command, Some((_, None)))
            && self.command_started.elapsed() < COMMAND_ARRIVES;
        if self.shim.take_if(|_| !is_on_its_way).is_some() {
            self.watchdog = Some(Watchdog::new(FINISH_TICKS));
        }
    }

    fn take_note(&mut self, event: Event) {
        match event {
            Event::ProgramEnded(ended, shim) => {
                self.shim = shim;
                self.release_shim();
                self.program_ended(ended);
            }
            Event::Exited(pid, exit) if pid == self.nsys && self.nsys_exit.is_none() => {
                self.profiler.fuse.blow();
                self.profiler.unsaved.set(false);
                self.nsys_exit = Some(exit);
            }
            Event::Exited(pid, exit) if self.command == Some((pid, None)) => {
                self.command = Some((pid, Some(exit)))
            }
            Event::Exited(..) => {}
            Event::Command(order, peer) => self.orders.push_back((order, peer)),
            Event::StopForSignal(signal) => self.end_for(Reason::Signal(signal)),
            Event::SentEarly(signal) if self.early_signals.contains(&signal) => {}
            Event::SentEarly(signal) => self.early_signals.push(signal),
            Event::TimeIsUp(limit) => self.end_for(Reason::TimeIsUp(limit)),
        }
    }

    pub fn end_for(&mut self, reason: Reason) {
        self.reason.get_or_insert(reason);
    }

    /// Runs `nsys stop`, and gives its end as `await_command` does.
    ///
    /// The command also converts the capture, which can take minutes. A signal that is held back
    /// need not wait for that: once nsys has created a result, it has all of the program's events.
    pub fn stop(&mut self) -> Option<Exit> {
        let results = |profiler: &Profiler| files_in(&profiler.scratch.results()).len();
        let earlier = results(&self.profiler);
        let exit = self.await_command(self.profiler.stop(), |profiler| {
            if results(profiler) > earlier {
                profiler.unsaved.set(false);
            }
        });
        if exit == Some(Exit::Code(0)) {
            self.profiler.unsaved.set(false);
        }
        exit
    }

    /// How the command ended, with 127 for one that could not start. `None` if it hangs; it then
    /// runs on.
    fn await_command(
        &mut self,
        started: std::io::Result<Pid>,
        meanwhile: impl Fn(&Profiler),
    ) -> Option<Exit> {
        let Ok(pid) = started else {
            return Some(Exit::Code(127));
        };
        let mut watchdog = Watchdog::beside_the_program();
        (self.command, self.command_started) = (Some((pid, None)), Instant::now());
        self.writing_since.get_or_insert_with(Instant::now);
        while self.command == Some((pid, None)) && !self.has_hung {
            if self.program.is_none() && watchdog.has_hung(&self.profiler.scratch) {
                break;
            }
            meanwhile(&self.profiler);
            let may_hold_a_signal =
                self.profiler.unsaved.get() && self.command_started.elapsed() < MAX_HOLD;
            self.wait(if may_hold_a_signal {
                HOLD_POLL
            } else {
                Duration::from_millis(500)
            });
        }
        self.writing_since.take_if(|_| self.program.is_none());
        self.command?.1
    }

    /// One that hangs is killed.
    pub fn succeeds(&mut self, started: std::io::Result<Pid>) -> bool {
        let exit = self.await_command(started, |_| {});
        if let (None, Some((pid, _))) = (exit, self.command.take()) {
            crate::sys::send_signal(pid, libc::SIGKILL);
        }
        exit == Some(Exit::Code(0))
    }

    /// `nsys stop` can wait for a traced process to end, such as srun, and only then write its
    /// report.
    pub fn await_late_command(&mut self) {
        while matches!(self.command, Some((_, None))) && self.program.is_some() && !self.has_hung {
            self.wait(Duration::from_millis(500));
        }
    }

    /// After the program's end. The next command gets a watchdog of its own.
    pub fn kill_hung_nsys(&mut self) {
        self.profiler.scratch.kill_processes();
        (self.has_hung, self.watchdog) = (false, Some(Watchdog::new(FINISH_TICKS)));
    }

    /// For when there is nothing more to write.
    pub fn stop_watching_nsys(&mut self) {
        (self.watchdog, self.writing_since) = (None, None);
    }

    fn look_at_nsys(&mut self) {
        self.has_hung |= self
            .watchdog
            .as_mut()
            .is_some_and(|watchdog| watchdog.has_hung(&self.profiler.scratch));
        let Some(writing_for) = self.writing_since.map(|since| since.elapsed()) else {
            return;
        };
        let clock = SystemTime::UNIX_EPOCH
            .elapsed()
            .map_or(0, |time| time.as_secs());
        if writing_for < PROGRESS_AFTER || clock % PROGRESS_EVERY > 1 {
            return;
        }
        let manifest = &self.record.manifest;
        let step = format!("{}.{}", manifest.job, manifest.step);
        if let Some(right) = control::claim(
            &manifest.node,
            &step,
            &format!("progress/{}", clock / PROGRESS_EVERY),
        ) {
            let (node, seconds) = (&manifest.node, writing_for.as_secs());
            let done = self
                .profiler
                .percent_done()
                .map_or(String::new(), |percent| format!(", at {percent}%"));
            say(&format!(
                "still writing reports on {node}: rank {} for {seconds} s{done}.",
                manifest.rank
            ));
            self.right_to_speak = Some(right);
        }
    }

    fn program_ended(&mut self, ended: Option<Ended>) {
        self.program = Some(ended);
        self.ran_for = Some(self.started.elapsed());
        self.watchdog = Some(Watchdog::new(FINISH_TICKS));
        self.writing_since.get_or_insert_with(Instant::now);
        self.record.manifest.exit = ended.map(|ended| ended.exit);
        match ended {
            Some(Ended {
                dumped_core: true, ..
            }) => self.record.warn_now("the program dumped core.".into()),
            Some(_) => {}
            None => self.record.warn_now(
                "the program's parent was killed, and its exit status is lost. Reporting 1.".into(),
            ),
        }
    }
}
