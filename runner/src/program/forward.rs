//! Forwards signals to the program, and holds back one that would kill it while nsys collects.
//!
//! A traced process keeps its latest events, such as CUDA kernels, in its own memory. They reach
//! nsys at a normal exit or at `nsys stop`, and are lost if a signal kills the process first. So
//! the runner's main thread gets a few seconds to run `nsys stop`. The limit is enforced here, in
//! the supervisor's thread, because nsys can hang and the main thread can be stuck on a disk.

use super::disposition::{kills_by_default, would_kill};
use crate::event::{EarlySignal, Event};
use crate::sys::send_signal;
use nix::unistd::Pid;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

/// A signal is held back for no longer than this.
pub const MAX_HOLD: Duration = Duration::from_secs(5);
/// While a signal is held back, we check this often whether it can go.
pub const HOLD_POLL: Duration = Duration::from_millis(20);
/// The time that the program gets to die of a held signal before it is sent those that came later.
/// Otherwise a later SIGTERM could overtake a SIGQUIT, and change the exit status.
const HEAD_START: Duration = Duration::from_secs(1);

/// Whether the program may have events that nsys has not saved. The capture's driver keeps this up
/// to date.
#[derive(Clone, Default)]
pub struct Unsaved(Arc<AtomicBool>);

impl Unsaved {
    pub fn get(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    pub fn set(&self, value: bool) {
        self.0.store(value, Ordering::SeqCst);
    }
}

/// The program and the clock, which the tests replace.
pub trait Target {
    fn now(&self) -> Instant;
    fn has_unsaved_events(&self) -> bool;
    fn would_die_of(&self, signal: i32) -> bool;
    fn send(&mut self, signal: i32);
    /// Tells the runner's main thread.
    fn report(&mut self, event: Event);
}

pub struct LiveProgram<'a> {
    pub pid: Pid,
    pub unsaved: &'a Unsaved,
    pub events: &'a Sender<Event>,
}

impl Target for LiveProgram<'_> {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn has_unsaved_events(&self) -> bool {
        self.unsaved.get()
    }

    fn would_die_of(&self, signal: i32) -> bool {
        would_kill(self.pid, signal)
    }

    fn send(&mut self, signal: i32) {
        send_signal(self.pid, signal);
    }

    fn report(&mut self, event: Event) {
        let _ = self.events.send(event);
    }
}

#[derive(Default)]
enum State {
    #[default]
    Open,
    Holding {
        signal: i32,
        until: Instant,
    },
    Released {
        until: Instant,
    },
}

#[derive(Default)]
pub struct Forwarder {
    state: State,
    /// Signals wait here, in the order of their arrival, unless the state is `Open`.
    queue: VecDeque<i32>,
}

impl Forwarder {
    pub fn receive(&mut self, signal: i32) {
        self.queue.push_back(signal);
    }

    /// Returns whether [`Self::send_what_is_due`] must be called again after [`HOLD_POLL`].
    pub fn is_waiting(&self) -> bool {
        !matches!(self.state, State::Open)
    }

    pub fn send_what_is_due(&mut self, program: &mut impl Target) {
        let now = program.now();
        match self.state {
            State::Holding { signal, until } if now >= until || !program.has_unsaved_events() => {
                send(program, signal, EarlySignal::Overdue);
                self.state = State::Released {
                    until: now + HEAD_START,
                };
            }
            State::Released { until } if now >= until => self.state = State::Open,
            _ => {}
        }
        while !self.is_waiting() {
            let Some(signal) = self.queue.pop_front() else {
                return;
            };
            let must_wait = program.has_unsaved_events() && program.would_die_of(signal);
            if must_wait {
                self.state = State::Holding {
                    signal,
                    until: now + MAX_HOLD,
                };
            } else {
                send(program, signal, EarlySignal::Handled);
            }
            // A program that handles SIGTERM is shutting down, and Slurm's SIGKILL will follow.
            if must_wait || signal == libc::SIGTERM {
                program.report(Event::StopForSignal(signal));
            }
        }
    }
}

fn send(program: &mut impl Target, signal: i32, if_early: fn(i32) -> EarlySignal) {
    if program.has_unsaved_events() && kills_by_default(signal) {
        program.report(Event::SentEarly(if_early(signal)));
    }
    program.send(signal);
}

#[cfg(test)]
mod tests {
    use super::*;
    use libc::{SIGQUIT, SIGTERM, SIGUSR1};

    /// A program that handles only SIGUSR1.
    struct Fake {
        start: Instant,
        elapsed: Duration,
        saved_after: Duration,
        /// Each signal, with the millisecond at which it was sent.
        sent: Vec<(i32, u128)>,
        early: Vec<EarlySignal>,
    }

    impl Target for Fake {
        fn now(&self) -> Instant {
            self.start + self.elapsed
        }

        fn has_unsaved_events(&self) -> bool {
            self.elapsed < self.saved_after
        }

        fn would_die_of(&self, signal: i32) -> bool {
            signal != SIGUSR1
        }

        fn send(&mut self, signal: i32) {
            self.sent.push((signal, self.elapsed.as_millis()));
        }

        fn report(&mut self, event: Event) {
            if let Event::SentEarly(signal) = event {
                self.early.push(signal);
            }
        }
    }

    fn forward(signals: &[i32], saved_after: Duration) -> Fake {
        let mut program = Fake {
            start: Instant::now(),
            elapsed: Duration::ZERO,
            saved_after,
            sent: Vec::new(),
            early: Vec::new(),
        };
        let mut forwarder = Forwarder::default();
        for signal in signals {
            forwarder.receive(*signal);
        }
        forwarder.send_what_is_due(&mut program);
        while forwarder.is_waiting() {
            program.elapsed += HOLD_POLL;
            forwarder.send_what_is_due(&mut program);
        }
        program
    }

    #[test]
    fn a_fatal_signal_waits_until_the_events_are_saved_and_is_not_overtaken() {
        let program = forward(&[SIGQUIT, SIGTERM], Duration::from_millis(300));
        assert_eq!(program.sent, [(SIGQUIT, 300), (SIGTERM, 1300)]);
        assert_eq!(program.early, []);
    }

    #[test]
    fn a_hung_nsys_delays_a_signal_by_five_seconds_at_most() {
        let program = forward(&[SIGTERM], Duration::MAX);
        assert_eq!(program.sent, [(SIGTERM, 5000)]);
        assert_eq!(program.early, [EarlySignal::Overdue(SIGTERM)]);
    }

    #[test]
    fn a_handled_signal_is_not_delayed() {
        let program = forward(&[SIGUSR1], Duration::MAX);
        assert_eq!(program.sent, [(SIGUSR1, 0)]);
        assert_eq!(program.early, [EarlySignal::Handled(SIGUSR1)]);
    }
}
