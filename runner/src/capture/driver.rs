//! Connects the state machine to the world. It makes no decision of its own.

use super::machine::{Action, Answer, Input, Machine, NsysCommand, Refusal, Terms};
use super::timed_window::OVERTAKEN;
use crate::event::{CaptureEnd, Event, StopReason};
use crate::lease::Lease;
use crate::nsys::session::Session;
use crate::nsys::{conversion, messages, results};
use crate::output::progress::Progress;
use crate::output::rank::{RankOutput, Scope};
use crate::program::forward::Unsaved;
use crate::sys::{self, Ended};

use nix::unistd::Pid;
use slurm_nsys_job::manifest::{Exit, Interruption, Stage};
use slurm_nsys_job::request::Request;
use slurm_nsys_node::control::{self, ControlCommand};
use slurm_nsys_node::paths::on_path;
use slurm_nsys_node::slurm_conf;
use std::env;
use std::os::unix::net::UnixStream;

use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

/// A shell reports this status for a command that it cannot start.
const COULD_NOT_START: Exit = Exit::Code(127);

pub struct Driver {
    /// Whether the windows are numbered in the order of their captures.
    renumber: bool,
    machine: Machine<UnixStream>,
    events: Receiver<Event>,
    /// The inputs for the next step, and how long to wait for more.
    inputs: Vec<Input<UnixStream>>,
    wait: Duration,
    /// The pids of `nsys profile` and of the latest command, until they end.
    nsys: Option<Pid>,
    command: Option<Pid>,
    /// Closing this socket lets the shim exit.
    shim: Option<UnixStream>,
    program_exit: Option<Exit>,
    /// These are recorded only after the next step, as a slow disk must not delay an `nsys stop`.
    signals: Vec<(i32, Instant)>,
    /// The stop command that closes the window of `start --for`, until it is due.
    timed_stop: Option<(Instant, UnixStream)>,
    unsaved: Unsaved,
    progress: Progress,
}

impl Driver {
    pub fn new(
        request: &Request,
        terms: Terms,
        nsys: Pid,
        events: Receiver<Event>,
        unsaved: Unsaved,
    ) -> Driver {
        Driver {
            renumber: request.capture.can_repeat(),
            machine: Machine::new(request, terms, Instant::now()),
            events,
            inputs: Vec::new(),
            wait: Duration::ZERO,
            nsys: Some(nsys),
            command: None,
            shim: None,
            program_exit: None,
            signals: Vec::new(),
            timed_stop: None,
            unsaved,
            progress: Progress::default(),
        }
    }

    /// Returns when nsys will write nothing more. The program may still be running then.
    pub fn capture(
        &mut self,
        session: &mut Session,
        output: &mut RankOutput,
        lease: &Lease,
    ) -> CaptureEnd {
        loop {
            if let Some(end) = self.step(session, output, lease) {
                return end;
            }
        }
    }

    /// Answers start and stop commands until the program has ended. The results must be saved
    /// first.
    pub fn await_program(&mut self, session: &mut Session, output: &mut RankOutput, lease: &Lease) {
        while !self.machine.is_done() {
            self.step(session, output, lease);
        }
    }

    /// Waits for the program without the state machine, which a panic may have left in any state.
    pub fn await_program_after_panic(&mut self, session: &mut Session, output: &mut RankOutput) {
        // Nobody will run `nsys stop` now, so there is no point in holding a signal back.
        self.unsaved.set(false);

        while self.program_exit.is_none() {
            match self.events.recv() {
                Ok(Event::ProgramEnded { ended, .. }) => {
                    self.program_exit = Some(exit_or_failure(ended));
                    output.note_program_end(ended);
                }
                Ok(Event::Exited(pid, _)) if Some(pid) == self.nsys => session.links.disable_all(),
                Ok(_) => {}
                Err(_) => return,
            }
        }
    }

    pub fn program_exit(&self) -> Exit {
        self.program_exit.unwrap_or(exit_or_failure(None))
    }

    fn step(
        &mut self,
        session: &mut Session,
        output: &mut RankOutput,
        lease: &Lease,
    ) -> Option<CaptureEnd> {
        let until_stop = self
            .timed_stop
            .as_ref()
            .map(|(due, _)| due.saturating_duration_since(Instant::now()));
        let mut wait = self.wait.min(until_stop.unwrap_or(Duration::MAX));
        while let Ok(event) = self.events.recv_timeout(wait) {
            let input = self.translate(event, output);
            self.inputs.extend(input);
            wait = Duration::ZERO;
        }
        let has_ended = self.program_exit.is_some();
        let due = self
            .timed_stop
            .take_if(|(due, _)| has_ended || *due <= Instant::now());
        self.inputs
            .extend(due.map(|(_, client)| Input::Control(ControlCommand::Stop, client)));

        let step = self
            .machine
            .step(std::mem::take(&mut self.inputs), Instant::now(), session);
        self.wait = step.wait;
        self.unsaved.set(self.machine.has_unsaved_events());
        let mut end = None;
        for action in step.actions {
            match action {
                Action::Run(command) => self.run(command, session),
                Action::KillCommand => {
                    if let Some(pid) = self.command.take() {
                        sys::send_signal(pid, libc::SIGKILL);
                    }
                }
                Action::KillNsys => session.scratch.kill_processes(),
                Action::StopPreloading => session.links.stop_preloading(),
                Action::DisableInjection => session.links.disable_all(),
                Action::ReleaseShim => self.shim = None,
                Action::ReleaseLeases => lease.release(),
                Action::Secure => conversion::secure(session, output, self.renumber),
                Action::FinishImport { raw, succeeded } => {
                    conversion::finish_import(&raw, succeeded, session, output)
                }
                Action::SaveWindow(client) => {
                    self.replace_timed_stop(None, output);
                    let saved = results::save_window(session, output);
                    reply(&client, output, reports(saved));
                }
                Action::Answer(client, answer) => {
                    let result = match answer {
                        Answer::Started => Ok(Vec::new()),
                        Answer::Reports => reports(output.results()),
                        Answer::Refused(refusal) => Err(explain(refusal, session)),
                    };
                    reply(&client, output, result);
                }
                Action::WarnWindowNotClosed => {
                    output.warn(Scope::Rank, messages::window_not_closed(session))
                }
                Action::Finish(how) => end = Some(how),
            }
        }
        for (signal, time) in self.signals.drain(..) {
            self.inputs.extend(note_signal(signal, time, output));
        }
        if let Some(since) = self.machine.writing_since() {
            self.progress
                .print_if_due(&output.manifest, since.elapsed(), || {
                    session.log().percent_done()
                });
        }
        end
    }

    fn translate(&mut self, event: Event, output: &mut RankOutput) -> Option<Input<UnixStream>> {
        Some(match event {
            Event::ProgramEnded { ended, shim } => {
                self.shim = shim;
                self.program_exit = Some(exit_or_failure(ended));
                output.note_program_end(ended);
                output.enter(Stage::Saving);
                Input::ProgramEnded(ended.map(|ended| ended.exit))
            }
            Event::Exited(pid, exit) if self.nsys == Some(pid) => {
                self.nsys = None;
                Input::NsysExited(exit)
            }
            Event::Exited(pid, exit) if self.command == Some(pid) => {
                self.command = None;
                Input::CommandExited(exit)
            }
            Event::Exited(..) => return None,
            Event::StopForSignal(signal) => Input::MustStop(StopReason::Signal(signal)),
            Event::TimeIsUp(limit, end) => {
                self.inputs.push(Input::MayBeKilledAt(end));
                Input::MustStop(StopReason::TimeIsUp(limit))
            }
            Event::Signalled(signal) => {
                self.signals.push((signal, Instant::now()));
                return None;
            }
            Event::SentEarly(signal) => Input::SignalSentEarly(signal),
            Event::Command(command, client) => {
                if command == ControlCommand::Stop {
                    self.replace_timed_stop(None, output);
                }
                Input::Control(command, client)
            }
            Event::StopAt(due, client) => {
                self.replace_timed_stop(Some((due, client)), output);
                return None;
            }
        })
    }

    fn replace_timed_stop(&mut self, next: Option<(Instant, UnixStream)>, output: &RankOutput) {
        if let Some((_, client)) = std::mem::replace(&mut self.timed_stop, next) {
            reply(&client, output, Err(OVERTAKEN.into()));
        }
    }

    fn run(&mut self, command: NsysCommand, session: &Session) {
        let started = match command {
            NsysCommand::Start => session.spawn_start(),
            NsysCommand::Stop => session.spawn_stop(),
            NsysCommand::Import(raw) => conversion::start_import(&raw, session),
        };
        self.command = started.ok();
        if self.command.is_none() {
            self.inputs.push(Input::CommandExited(COULD_NOT_START));
            self.wait = Duration::ZERO;
        }
    }
}

/// Records the signals by which a later SIGKILL can be explained.
fn note_signal(signal: i32, time: Instant, output: &mut RankOutput) -> Option<Input<UnixStream>> {
    output.manifest.interruption = match (signal, output.manifest.interruption) {
        (_, Some(Interruption::Terminated)) => return None,
        (libc::SIGTERM, _) => Some(Interruption::Terminated),
        (libc::SIGTSTP, _) => Some(Interruption::Suspended),
        (libc::SIGCONT, Some(Interruption::Suspended)) => None,
        _ => return None,
    };
    output.write_manifest();
    (signal == libc::SIGTERM).then(|| Input::MayBeKilledAt(time + kill_wait()))
}

/// Without slurm.conf, as in a container, this is Slurm's default.
fn kill_wait() -> Duration {
    let conf = slurm_conf::find(
        env::var_os("SLURM_CONF").map(Into::into),
        on_path("squeue").as_deref(),
    );
    Duration::from_secs(conf.unwrap_or_default().kill_wait())
}

/// A program whose status was lost counts as failed.
fn exit_or_failure(ended: Option<Ended>) -> Exit {
    ended.map_or(Exit::Code(1), |ended| ended.exit)
}

fn reports(paths: Vec<String>) -> Result<Vec<String>, String> {
    if paths.is_empty() {
        return Err("no report. The job's output says why.".into());
    }
    Ok(paths)
}

fn explain(refusal: Refusal, session: &Session) -> String {
    match refusal {
        Refusal::NotManual => "only a step with --nsys-capture=manual can be started.".into(),
        Refusal::WindowNotOpenYet => "its window has not opened yet.".into(),
        Refusal::NotCollecting => "it is not collecting. Run slurm-nsys start first.".into(),
        Refusal::NsysDidNotStart => format!("nsys did not start{}.", session.log().quoted_tail()),
        Refusal::NsysDidNotStop => format!("nsys did not stop{}.", session.log().quoted_tail()),
        Refusal::CaptureHasEnded => "its capture has ended for good.".into(),
    }
}

fn reply(client: &UnixStream, output: &RankOutput, result: Result<Vec<String>, String>) {
    let answer = control::Answer {
        step: output.manifest.step.clone(),
        rank: output.manifest.rank,
        problem: result.as_ref().err().cloned(),
        reports: result.unwrap_or_default(),
    };
    let _ = control::send(client, &answer);
}
