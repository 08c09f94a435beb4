//! Starts and watches the commands that act on a capture: `nsys start`, `nsys stop` and the
//! importer. One runs at a time.

use super::interface::{Action, NsysCommand, Observer};
use super::state::{Machine, POLL, RunningCommand, SUCCESS};
use crate::program::forward::{HOLD_POLL, MAX_HOLD};
use crate::watchdog::Watchdog;
use slurm_nsys_job::manifest::Exit;
use std::time::{Duration, Instant};

pub enum CommandStatus {
    /// The command should be looked at again after this long.
    Running(Duration),
    Exited(Exit),
    Hung,
}

impl<C> Machine<C> {
    pub(super) fn run(&mut self, command: NsysCommand, now: Instant, observer: &impl Observer) {
        self.nsys.command = Some(RunningCommand {
            started: now,
            exit: None,
            watchdog: Watchdog::beside_the_program(now),
            results_before: (command == NsysCommand::Stop).then(|| observer.result_files()),
        });
        self.nsys.writing_since.get_or_insert(now);
        self.actions.push(Action::Run(command));
    }

    /// Looks at the latest command. One that has hung is left running.
    pub(super) fn poll_command(&mut self, now: Instant, observer: &impl Observer) -> CommandStatus {
        let Some(command) = &mut self.nsys.command else {
            return CommandStatus::Hung;
        };
        let program_runs = !self.program.has_ended();
        let status = if let Some(exit) = command.exit {
            CommandStatus::Exited(exit)
        } else if self.nsys.has_hung
            || program_runs && command.watchdog.has_hung(now, || observer.activity())
        {
            CommandStatus::Hung
        } else {
            // `nsys stop` also converts the capture, which can take minutes. A signal that is held
            // back need not wait for that: once nsys has created a result, it has all of the
            // program's events.
            if command
                .results_before
                .is_some_and(|before| observer.result_files() > before)
            {
                self.program.has_unsaved_events = false;
            }
            let may_hold_a_signal =
                self.program.has_unsaved_events && now - command.started < MAX_HOLD;
            return CommandStatus::Running(if may_hold_a_signal { HOLD_POLL } else { POLL });
        };
        if program_runs {
            self.nsys.writing_since = None;
        }
        status
    }

    /// Looks at a command that is of no use once it has hung, and is then killed. Returns whether
    /// it has succeeded, or else how long to wait.
    pub(super) fn poll_or_kill_command(
        &mut self,
        now: Instant,
        observer: &impl Observer,
    ) -> Result<bool, Duration> {
        let has_succeeded = match self.poll_command(now, observer) {
            CommandStatus::Running(wait) => return Err(wait),
            CommandStatus::Exited(exit) => exit == SUCCESS,
            CommandStatus::Hung => {
                self.actions.push(Action::KillCommand);
                false
            }
        };
        self.nsys.command = None;
        Ok(has_succeeded)
    }
}
