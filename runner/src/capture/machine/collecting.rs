//! The transitions while the program runs under nsys: windows open and close, and limits are
//! reached.
//!
//! A window is closed by `nsys stop`. Unlike nsys's own `--duration`, that leaves nsys's agent in
//! place for the processes that are attached to it.

use super::commands::CommandStatus;
use super::interface::{Action, Answer, NsysCommand, Observer, Refusal};
use super::state::{Imports, Machine, Next, SUCCESS, State, at_once};
use crate::event::StopReason;
use slurm_nsys_job::request::{Capture, MAX_RANGES};
use slurm_nsys_node::control::ControlCommand;
use slurm_nsys_protocol::duration::Seconds;
use std::time::{Duration, Instant};

/// `nsys stop` is refused until a delayed capture has begun, which a busy node can hold up.
const STOP_TRIES: u32 = 10;
const BETWEEN_STOP_TRIES: Duration = Duration::from_millis(500);

impl<C> Machine<C> {
    pub(super) fn collecting(&mut self, now: Instant, observer: &impl Observer) -> Next<C> {
        if self.program.has_ended() || self.nsys.exit.is_some() {
            return at_once(State::Finishing);
        }
        let until_next_check = self.check_limits(now, observer);

        let opens_later = matches!(
            self.capture,
            Capture::Time {
                from: Seconds(1..),
                ..
            }
        ) || self.capture.is_by_range();
        if self.stop.reason.is_some() && opens_later {
            // Until the first window opens, there is nothing to hold a signal back for.
            self.program.has_unsaved_events = observer.has_raw_capture();
        }
        // A timed window cannot be closed before it has opened.
        let is_before_window = matches!(self.capture, Capture::Time { .. })
            && self.stop.reason != Some(StopReason::WindowClosed)
            && !observer.has_raw_capture();

        if self.stop.reason.is_some() && !is_before_window && self.stop.tries < STOP_TRIES {
            self.begin_to_stop(now, observer)
        } else if let Some((command, client)) = self.clients.pop_front() {
            at_once(self.obey(command, client, is_before_window, now, observer))
        } else {
            (State::Collecting, until_next_check)
        }
    }

    /// Finds the reasons to stop that no event tells of. Returns how soon to check again.
    fn check_limits(&mut self, now: Instant, observer: &impl Observer) -> Duration {
        if now >= self.disk_space.next_check() {
            if let Some(reason) = self.disk_space.shortage(now, observer) {
                self.must_stop(reason);
            }
            match self.finished_ranges(observer) {
                Some(MAX_RANGES) => self.must_stop(StopReason::TooManyRanges),
                Some(_) => self.must_stop(StopReason::WindowClosed),
                None => {}
            }
        }
        if self.size_limit.is_near(now, observer) {
            self.must_stop(StopReason::TooLarge(self.size_limit.limit.0));
        }
        let mut next = self.disk_space.next_check();
        next = self
            .size_limit
            .next_check()
            .map_or(next, |check| check.min(next));
        if let Capture::Time { to: Some(to), .. } = self.capture {
            let window_ends = self.program.started + Duration::from_secs(to.0.into());
            if now < window_ends {
                next = next.min(window_ends);
            } else {
                self.must_stop(StopReason::WindowClosed);
            }
        }
        next.saturating_duration_since(now)
    }

    /// nsys converts the ranges only after the last one that it will take. Returns their number
    /// once it has.
    fn finished_ranges(&self, observer: &impl Observer) -> Option<u32> {
        if !self.capture.is_by_range() || self.has_own_range_flags {
            return None;
        }
        let count = observer.finished_captures();
        (count > 0 && !observer.has_raw_capture()).then_some(count)
    }

    fn begin_to_stop(&mut self, now: Instant, observer: &impl Observer) -> Next<C> {
        self.actions.push(Action::StopPreloading);
        self.stop.tries += 1;
        if self.capture == Capture::Manual && !self.manual.is_open {
            return self.stopped();
        }
        self.run(NsysCommand::Stop, now, observer);
        at_once(State::Stopping)
    }

    pub(super) fn stopping(&mut self, now: Instant, observer: &impl Observer) -> Next<C> {
        let is_closed = match self.poll_stop(now, observer) {
            Ok(is_closed) => is_closed,
            Err(wait) => return (State::Stopping, wait),
        };
        // After the last range, nsys has nothing to stop, and refuses.
        if is_closed || self.capture.is_by_range() && !observer.has_raw_capture() {
            return self.stopped();
        }
        if self.stop.tries < STOP_TRIES {
            return (State::Collecting, BETWEEN_STOP_TRIES);
        }
        if !self.program.has_ended() {
            self.actions.push(Action::WarnWindowNotClosed);
        }
        at_once(State::Collecting)
    }

    fn stopped(&mut self) -> Next<C> {
        self.stop.has_succeeded = true;
        self.actions.push(Action::ReleaseLeases);
        at_once(State::Finishing)
    }

    /// Returns whether `nsys stop` has closed the window, or else how long to wait for it.
    ///
    /// A refusal is worth another try, but after a hang nsys gets no more commands.
    fn poll_stop(&mut self, now: Instant, observer: &impl Observer) -> Result<bool, Duration> {
        match self.poll_command(now, observer) {
            CommandStatus::Running(wait) => Err(wait),
            CommandStatus::Exited(SUCCESS) => {
                self.program.has_unsaved_events = false;
                Ok(true)
            }
            CommandStatus::Exited(_) => Ok(false),
            CommandStatus::Hung => {
                self.stop.has_hung = true;
                self.stop.tries = STOP_TRIES;
                Ok(false)
            }
        }
    }

    /// Acts on `slurm-nsys start` or `stop`.
    fn obey(
        &mut self,
        command: ControlCommand,
        client: C,
        is_before_window: bool,
        now: Instant,
        observer: &impl Observer,
    ) -> State<C> {
        let is_manual = self.capture == Capture::Manual;
        let refusal = match command {
            _ if self.stop.tries == STOP_TRIES => Refusal::NsysDidNotStop,
            ControlCommand::Start if !is_manual => Refusal::NotManual,
            ControlCommand::Start if self.manual.is_open => return self.started(client, true),
            ControlCommand::Start => {
                self.program.has_unsaved_events = true;
                self.run(NsysCommand::Start, now, observer);
                return State::OpeningWindow(client);
            }
            ControlCommand::Stop if is_before_window => Refusal::WindowNotOpenYet,
            ControlCommand::Stop if !is_manual => {
                self.must_stop(StopReason::StopCommand);
                return self.answer_later(client);
            }
            ControlCommand::Stop if !self.manual.is_open => Refusal::NotCollecting,
            ControlCommand::Stop => {
                self.run(NsysCommand::Stop, now, observer);
                return State::ClosingWindow(client);
            }
        };
        self.refuse(client, refusal)
    }

    pub(super) fn opening_window(
        &mut self,
        client: C,
        now: Instant,
        observer: &impl Observer,
    ) -> Next<C> {
        match self.poll_or_kill_command(now, observer) {
            Ok(is_open) => at_once(self.started(client, is_open)),
            Err(wait) => (State::OpeningWindow(client), wait),
        }
    }

    fn started(&mut self, client: C, is_open: bool) -> State<C> {
        self.manual.is_open = is_open;
        self.manual.was_started = Some(is_open);
        self.program.has_unsaved_events = is_open;
        if !is_open {
            return self.refuse(client, Refusal::NsysDidNotStart);
        }
        self.actions.push(Action::Answer(client, Answer::Started));
        State::Collecting
    }

    pub(super) fn closing_window(
        &mut self,
        client: C,
        now: Instant,
        observer: &impl Observer,
    ) -> Next<C> {
        match self.poll_stop(now, observer) {
            Ok(is_closed) => self.manual.is_open = !is_closed,
            Err(wait) => return (State::ClosingWindow(client), wait),
        }
        at_once(if self.program.has_ended() {
            self.answer_later(client)
        } else if self.manual.is_open {
            self.refuse(client, Refusal::NsysDidNotStop)
        } else {
            State::ConvertingWindow(client, self.secure())
        })
    }

    pub(super) fn converting_window(
        &mut self,
        client: C,
        mut imports: Imports,
        now: Instant,
        observer: &impl Observer,
    ) -> Next<C> {
        if let Some(wait) = self.import(&mut imports, now, observer) {
            return (State::ConvertingWindow(client, imports), wait);
        }
        self.actions.push(Action::SaveWindow(client));
        at_once(State::Collecting)
    }

    fn refuse(&mut self, client: C, refusal: Refusal) -> State<C> {
        self.actions
            .push(Action::Answer(client, Answer::Refused(refusal)));
        State::Collecting
    }

    /// Keeps a stop command in the queue, to be answered when the last report is saved.
    fn answer_later(&mut self, client: C) -> State<C> {
        self.clients.push_front((ControlCommand::Stop, client));
        State::Collecting
    }
}
