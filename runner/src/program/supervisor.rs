//! Forwards signals to the program and collects exit statuses. It has a thread of its own,
//! so that a slow disk or a full stderr never delays a signal.

use super::channel::{Channel, Finished};
use super::descriptors::readable;
use super::forward::{Forwarder, HOLD_POLL, LiveProgram, Unsaved};
use crate::event::Event;
use crate::sys;
use nix::sys::signal::{SigSet, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::unistd::{Pid, getpid};
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;
use std::{io, thread};

/// Once the shim is gone, nobody may tell us of the program's end. We then look for it this often.
const ORPHAN_POLL: Duration = Duration::from_millis(200);

/// A program that has started.
pub struct Running {
    pub program: Pid,
    /// The shim sends the program's exit status here.
    pub channel: Channel,
    pub unsaved: Unsaved,
}

pub struct Supervisor {
    start: Sender<Running>,
    events: Receiver<Event>,
    sender: Sender<Event>,
}

impl Supervisor {
    /// Everything that can fail is done here, before the program starts.
    pub fn new() -> io::Result<Supervisor> {
        let signals = SignalFd::with_flags(
            &SigSet::all(),
            SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK,
        )?;
        let ((start, started), (report, events)) = (channel(), channel());
        let sender = Sender::clone(&report);
        thread::Builder::new().spawn(move || {
            let work = || {
                started
                    .recv()
                    .map(|running| supervise(running, &signals, &report))
            };
            if catch_unwind(AssertUnwindSafe(work)).is_err() {
                let _ = report.send(Event::ProgramEnded {
                    ended: None,
                    shim: None,
                });
            }
        })?;
        Ok(Supervisor {
            start,
            events,
            sender,
        })
    }

    /// Returns a sender for the events of other threads.
    pub fn sender(&self) -> Sender<Event> {
        self.sender.clone()
    }

    pub fn watch(self, running: Running) -> Receiver<Event> {
        let _ = self.start.send(running);
        self.events
    }
}

/// A signal is meant for the program unless it is about a child of ours, or comes from one of our
/// own writes.
fn is_for_the_program(signal: &siginfo) -> bool {
    let about_a_child = signal.ssi_signo == libc::SIGCHLD as u32 && signal.ssi_code > 0;
    !about_a_child && signal.ssi_pid != getpid().as_raw() as u32
}

fn supervise(running: Running, signals: &SignalFd, report: &Sender<Event>) {
    let mut shim: Option<Channel> = Some(running.channel);
    let mut program: Option<Pid> = Some(running.program);
    let mut forwarder = Forwarder::default();
    loop {
        let (mut ended, mut channel) = (None, None);
        // This is checked before reaping, so that a status which we can still get is not missed.
        let vanished =
            shim.is_none() && program.is_some_and(|pid| kill(pid, None) == Err(nix::Error::ESRCH));
        while let Some((pid, end)) = sys::ended_child(None, true) {
            if Some(pid) == program {
                ended = Some(end);
            } else {
                let _ = report.send(Event::Exited(pid, end.exit));
            }
        }
        if ended.is_none() && !vanished {
            let fds: Vec<_> = [signals.as_fd()]
                .into_iter()
                .chain(shim.as_ref().map(AsFd::as_fd))
                .collect();
            let limit = match program {
                Some(_) if forwarder.is_waiting() => Some(HOLD_POLL),
                Some(_) if shim.is_none() => Some(ORPHAN_POLL),
                _ => None,
            };
            let shim_spoke = readable(&fds, limit).get(1) == Some(&true);
            while let Ok(Some(signal)) = signals.read_signal() {
                if !is_for_the_program(&signal) {
                    continue;
                }
                let _ = report.send(Event::Signalled(signal.ssi_signo as i32));
                if program.is_some() {
                    forwarder.receive(signal.ssi_signo as i32);
                }
            }
            if let Some(pid) = program {
                let mut program = LiveProgram {
                    pid,
                    unsaved: &running.unsaved,
                    events: report,
                };
                forwarder.send_what_is_due(&mut program);
            }
            channel = shim.take_if(|_| shim_spoke);
            ended = channel
                .as_ref()
                .and_then(|channel| channel.receive().ok())
                .map(|Finished(end)| end);
        }
        if (ended.is_some() || vanished) && program.take().is_some() {
            let shim = channel.map(|channel| channel.0);
            let _ = report.send(Event::ProgramEnded { ended, shim });
        }
    }
}
