//! What the state machine knows, and how events change that.

use super::disk_space::DiskSpace;
use super::interface::{Action, Input, Terms};
use super::size_limit::SizeLimit;
use crate::event::{EarlySignal, LeftRaw, StopReason};
use crate::watchdog::Watchdog;
use slurm_nsys_job::manifest::Exit;
use slurm_nsys_job::request::{Capture, Request};
use slurm_nsys_node::control::ControlCommand;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::{Duration, Instant};

pub const SUCCESS: Exit = Exit::Code(0);
/// While nsys writes, its files are looked at this often.
pub const POLL: Duration = Duration::from_millis(500);
/// A command may take this long to reach nsys's agent. That is less than the watchdog allows a
/// sleeping nsys.
const COMMAND_ARRIVES: Duration = Duration::from_secs(10);

pub enum State<C> {
    /// The program runs under nsys, inside a window or outside of one.
    Collecting,
    /// `nsys start` runs, to open a manual window.
    OpeningWindow(C),
    /// `nsys stop` runs, to close a manual window. Another may be opened later.
    ClosingWindow(C),
    /// The importer converts the captures of that window.
    ConvertingWindow(C, Imports),
    /// `nsys stop` runs, to end collection for good.
    Stopping,
    /// nsys writes its last report.
    Finishing,
    /// An `nsys stop` that hung may still write the report. This state and the next carry the way
    /// in which nsys ended, which is `None` if it hung.
    AwaitingStop(Option<Exit>),
    /// The importer converts the raw captures.
    Converting(Option<Exit>, Imports),
    /// The importer converts the capture in whose conversion nsys hung.
    ConvertingAgain,
    /// The results are saved. Commands are answered until the program ends.
    Saved,
    /// The program has ended, and nsys may remove its own files until this time.
    CleaningUp(Instant),
    Done,
}

/// The raw captures that are to be converted, one after the other.
#[derive(Default)]
pub struct Imports {
    pub current: Option<PathBuf>,
    /// This is `None` until the captures have been secured.
    pub remaining: Option<VecDeque<PathBuf>>,
    /// An importer has hung, and was started again.
    pub has_hung: bool,
}

pub struct Machine<C> {
    pub(super) state: State<C>,
    pub(super) capture: Capture,
    pub(super) terms: Terms,
    /// `--nsys-args` has `--export`, `--stats` or `--capture-range-end`, with which nsys may write
    /// more after a range's report.
    pub(super) has_own_range_flags: bool,
    pub(super) program: Program,
    pub(super) nsys: Nsys,
    pub(super) stop: Stop,
    pub(super) manual: ManualWindow,
    pub(super) disk_space: DiskSpace,
    pub(super) size_limit: SizeLimit,
    /// The times at which Slurm may end the step.
    pub(super) kill_times: Vec<Instant>,
    pub(super) left_raw: Option<LeftRaw>,
    /// The start and stop commands that have no answer yet.
    pub(super) clients: VecDeque<(ControlCommand, C)>,
    /// The actions of the current step.
    pub(super) actions: Vec<Action<C>>,
}

pub struct Program {
    pub started: Instant,
    pub ran_for: Option<Duration>,
    pub exit: Option<Exit>,
    /// The program has ended, and its shim has not been let go.
    is_shim_held: bool,
    /// The program may have events in its own memory that nsys has not saved.
    pub has_unsaved_events: bool,
    /// Each of these is listed once.
    pub early_signals: Vec<EarlySignal>,
}

impl Program {
    pub fn has_ended(&self) -> bool {
        self.ran_for.is_some()
    }
}

#[derive(Default)]
pub struct Nsys {
    pub exit: Option<Exit>,
    pub command: Option<RunningCommand>,
    /// This watches all of nsys from the program's end on.
    pub watchdog: Option<Watchdog>,
    pub has_hung: bool,
    pub writing_since: Option<Instant>,
}

/// The latest `nsys start`, `nsys stop` or importer.
pub struct RunningCommand {
    pub started: Instant,
    pub exit: Option<Exit>,
    /// This watches the command for as long as the program runs.
    pub watchdog: Watchdog,
    /// For `nsys stop`, this is the number of result files before it started.
    pub results_before: Option<usize>,
}

/// The attempt to end collection before the program ends.
#[derive(Default)]
pub struct Stop {
    /// The first reason that came up.
    pub reason: Option<StopReason>,
    pub tries: u32,
    pub has_succeeded: bool,
    pub has_hung: bool,
}

#[derive(Default)]
pub struct ManualWindow {
    pub is_open: bool,
    /// Whether the latest `slurm-nsys start` opened a window, or `None` if there was no such
    /// command.
    pub was_started: Option<bool>,
}

impl<C> Machine<C> {
    /// `now` is the time at which the program has started.
    pub fn new(request: &Request, terms: Terms, now: Instant) -> Self {
        let range_flags = ["--export", "--stats", "--capture-range-end"];
        Machine {
            state: State::Collecting,
            capture: request.capture.clone(),
            has_own_range_flags: range_flags.iter().any(|flag| request.extra.has(flag)),
            program: Program {
                started: now,
                ran_for: None,
                exit: None,
                is_shim_held: false,
                has_unsaved_events: request.capture != Capture::Manual,
                early_signals: Vec::new(),
            },
            nsys: Nsys::default(),
            stop: Stop::default(),
            manual: ManualWindow::default(),
            terms,
            disk_space: DiskSpace::new(terms.ranks_on_node, now),
            size_limit: SizeLimit::new(terms.max_size, now),
            kill_times: Vec::new(),
            left_raw: None,
            clients: VecDeque::new(),
            actions: Vec::new(),
        }
    }

    /// While this is true, a signal that would kill the program is held back for a few seconds.
    pub fn has_unsaved_events(&self) -> bool {
        self.program.has_unsaved_events
    }

    /// Returns the time since which the user has been waiting for a report, if they are.
    pub fn writing_since(&self) -> Option<Instant> {
        self.nsys.writing_since
    }

    pub fn is_done(&self) -> bool {
        matches!(self.state, State::Done)
    }

    pub(super) fn take_note(&mut self, input: Input<C>, now: Instant) {
        match input {
            Input::ProgramEnded(exit) => {
                self.program.ran_for = Some(now - self.program.started);
                self.program.exit = exit;
                self.program.is_shim_held = true;
                self.nsys.watchdog = Some(Watchdog::for_finish(now));
                self.nsys.writing_since.get_or_insert(now);
            }
            Input::NsysExited(exit) => {
                self.nsys.exit = Some(exit);
                self.program.has_unsaved_events = false;
                self.actions.push(Action::DisableInjection);
            }
            Input::CommandExited(exit) => {
                if let Some(command) = &mut self.nsys.command {
                    command.exit = Some(exit);
                }
            }
            Input::MustStop(reason) => self.must_stop(reason),
            Input::MayBeKilledAt(time) => self.kill_times.push(time),
            Input::SignalSentEarly(signal) => {
                if !self.program.early_signals.contains(&signal) {
                    self.program.early_signals.push(signal);
                }
            }
            Input::Control(command, client) => self.clients.push_back((command, client)),
        }
    }

    pub(super) fn must_stop(&mut self, reason: StopReason) {
        self.stop.reason.get_or_insert(reason);
    }

    /// If the shim's exit and an `nsys stop` reach the agent together, nsys can spoil the capture.
    /// So the shim stays while a command is on its way.
    pub(super) fn release_shim_if_safe(&mut self, now: Instant) {
        let is_on_its_way = |command: &RunningCommand| {
            command.exit.is_none() && now - command.started < COMMAND_ARRIVES
        };
        if self.program.is_shim_held && !self.nsys.command.as_ref().is_some_and(is_on_its_way) {
            self.program.is_shim_held = false;
            self.nsys.watchdog = Some(Watchdog::for_finish(now));
            self.actions.push(Action::ReleaseShim);
        }
    }
}

/// The state after a transition, and how long to wait in it for an event.
pub type Next<C> = (State<C>, Duration);

pub fn at_once<C>(state: State<C>) -> Next<C> {
    (state, Duration::ZERO)
}
