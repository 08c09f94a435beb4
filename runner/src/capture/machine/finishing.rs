//! The transitions once collection is over: the last report is written and converted, and the
//! program ends.

use super::interface::{Action, Answer, Observer, Refusal};
use super::state::{Imports, Machine, Next, POLL, SUCCESS, State, at_once};
use crate::event::{CaptureEnd, EarlySignal};

use slurm_nsys_job::manifest::Exit;
use slurm_nsys_node::control::ControlCommand;
use std::time::{Duration, Instant};

/// nsys may take this long to remove its own files, after a report that is already saved.
const TIME_TO_CLEAN_UP: Duration = Duration::from_secs(2);
const UNTIL_AN_EVENT: Duration = Duration::from_secs(86_400);

impl<C> Machine<C> {
    pub(super) fn finishing(&mut self, observer: &impl Observer) -> Next<C> {
        // Without its files, nsys only waits for time-outs.
        if observer.has_lost_scratch() {
            self.actions.push(Action::ReleaseLeases);
            self.program.has_unsaved_events = false;
            return self.finish(None, false, observer);
        }
        // After `nsys stop`, nsys lives on with the program. It removes a raw capture once its
        // report is whole.
        let nsys = if self.stop.has_succeeded && !observer.has_raw_capture() {
            Some(SUCCESS)
        } else if self.nsys.exit.is_some() || self.nsys.has_hung {
            self.nsys.exit
        } else {
            return (State::Finishing, POLL);
        };
        self.program.has_unsaved_events = false;
        self.actions.push(Action::ReleaseLeases);
        at_once(State::AwaitingStop(nsys))
    }

    /// `nsys stop` can wait for a traced process such as srun to end, and only then write its
    /// report.
    pub(super) fn awaiting_stop(&mut self, nsys: Option<Exit>) -> Next<C> {
        let stop_runs = self
            .nsys
            .command
            .as_ref()
            .is_some_and(|command| command.exit.is_none());
        if stop_runs && self.program.has_ended() && !self.nsys.has_hung {
            return (State::AwaitingStop(nsys), POLL);
        }
        at_once(State::Converting(nsys, self.secure()))
    }

    pub(super) fn converting(
        &mut self,
        nsys: Option<Exit>,
        mut imports: Imports,
        now: Instant,
        observer: &impl Observer,
    ) -> Next<C> {
        if let Some(wait) = self.import(&mut imports, now, observer) {
            return (State::Converting(nsys, imports), wait);
        }
        // nsys can hang halfway through a conversion that succeeds at a second try.
        if nsys.is_none()
            && !self.capture.can_repeat()
            && self.obstacle(0, now, observer).is_none()
            && let Some(raw) = observer.half_converted()
        {
            self.start_import(raw, now, observer);
            return at_once(State::ConvertingAgain);
        }
        self.finish(nsys, false, observer)
    }

    pub(super) fn converting_again(&mut self, now: Instant, observer: &impl Observer) -> Next<C> {
        match self.poll_or_kill_command(now, observer) {
            Ok(has_succeeded) => self.finish(None, has_succeeded, observer),
            Err(wait) => (State::ConvertingAgain, wait),
        }
    }

    fn finish(
        &mut self,
        nsys: Option<Exit>,
        converted_again: bool,
        observer: &impl Observer,
    ) -> Next<C> {
        self.stop_watching_nsys();
        if self.program.has_ended() && (!self.stop.has_succeeded || self.nsys.has_hung) {
            self.actions.push(Action::KillNsys);
        }
        self.actions.push(Action::Finish(CaptureEnd {
            nsys,
            converted_again,
            ran_for: self.program.ran_for,
            reason: self.stop.reason.filter(|_| self.stop.has_succeeded),
            stop_hung: self.stop.has_hung,
            was_started: self.manual.was_started,
            early_signal: costly_signal(&self.program.early_signals, self.program.exit),
            left_raw: self.left_raw,
            lost_scratch: observer.has_lost_scratch(),
        }));
        at_once(State::Saved)
    }

    pub(super) fn saved(&mut self, now: Instant) -> Next<C> {
        // The program's end starts the watchdog again, but there is nothing more to write.
        self.stop_watching_nsys();
        for (command, client) in self.clients.drain(..) {
            let answer = match command {
                ControlCommand::Start => Answer::Refused(Refusal::CaptureHasEnded),
                ControlCommand::Stop => Answer::Reports,
            };
            self.actions.push(Action::Answer(client, answer));
        }
        if self.program.has_ended() {
            at_once(State::CleaningUp(now + TIME_TO_CLEAN_UP))
        } else {
            (State::Saved, UNTIL_AN_EVENT)
        }
    }

    pub(super) fn cleaning_up(&mut self, until: Instant, now: Instant) -> Next<C> {
        if self.stop.has_succeeded && self.nsys.exit.is_none() && now < until {
            return (State::CleaningUp(until), until - now);
        }
        at_once(State::Done)
    }

    fn stop_watching_nsys(&mut self) {
        self.nsys.watchdog = None;
        self.nsys.writing_since = None;
    }
}

/// Picks a signal that ended the program, or may yet end it, before nsys had saved the program's
/// events. `exit` is `None` while the program runs.
fn costly_signal(sent: &[EarlySignal], exit: Option<Exit>) -> Option<EarlySignal> {
    let is_costly = |sent: &EarlySignal| match *sent {
        // After SIGTERM even a clean exit proves nothing: a script's handler may have killed the
        // traced process.
        EarlySignal::Overdue(_) | EarlySignal::Handled(libc::SIGTERM) => true,
        // A shell reports a child's death by a signal as 128 and its number.
        EarlySignal::Handled(signal) => {
            exit == Some(Exit::Signal(signal)) || exit == Some(Exit::Code(128 + signal))
        }
    };
    sent.iter().copied().rfind(is_costly)
}
