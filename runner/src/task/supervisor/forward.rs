//! Forwards signals to the program, and holds back one that would kill it while nsys collects.
//!
//! A traced process keeps its latest events, such as CUDA kernels, in its own memory. They reach
//! nsys at a normal exit or at `nsys stop`, and are lost if a signal kills the process first. So
//! the collector gets a few seconds to run `nsys stop`. The limit is enforced here, in the
//! supervisor's thread, because nsys can hang and the collector can be stuck on a disk.

use super::Event;
use super::disposition::{kills_by_default, would_kill};
use crate::sys::send_signal;
use nix::unistd::Pid;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

/// The longest that a signal is held back.
pub const MAX_HOLD: Duration = Duration::from_secs(5);
/// How often to check whether a held signal can go.
pub const HOLD_POLL: Duration = Duration::from_millis(20);
/// The time that the program gets to die of a held signal before it is sent those that came later.
/// Otherwise a later SIGTERM could overtake a SIGQUIT, and change the exit status.
const HEAD_START: Duration = Duration::from_secs(1);

/// Whether the program may have events that nsys has not saved. The collector keeps this up to
/// date.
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

/// A signal that the program was sent while it may have had unsaved events.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EarlySignal {
    /// The signal was not held back, because the program handles it.
    Handled(i32),
    /// The signal was held back for [`MAX_HOLD`].
    Overdue(i32),
}

enum State {
    Open,
    Holding { signal: i32, until: Instant },
    Released { until: Instant },
}

pub struct Forwarder<'a> {
    unsaved: &'a Unsaved,
    report: &'a Sender<Event>,
    state: State,
    /// Signals wait here, in the order of their arrival, unless the state is `Open`.
    queue: VecDeque<i32>,
}

impl<'a> Forwarder<'a> {
    pub fn new(unsaved: &'a Unsaved, report: &'a Sender<Event>) -> Self {
        Forwarder {
            unsaved,
            report,
            state: State::Open,
            queue: VecDeque::new(),
        }
    }

    pub fn receive(&mut self, signal: i32) {
        self.queue.push_back(signal);
    }

    /// Whether [`send_what_is_due`](Self::send_what_is_due) must be called again after
    /// [`HOLD_POLL`].
    pub fn is_waiting(&self) -> bool {
        !matches!(self.state, State::Open)
    }

    pub fn send_what_is_due(&mut self, program: Pid) {
        let now = Instant::now();
        match self.state {
            State::Holding { signal, until } if now >= until || !self.unsaved.get() => {
                self.send(program, signal, EarlySignal::Overdue);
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
            let must_wait = self.unsaved.get() && would_kill(program, signal);
            if must_wait {
                self.state = State::Holding {
                    signal,
                    until: now + MAX_HOLD,
                };
            } else {
                self.send(program, signal, EarlySignal::Handled);
            }
            // A program that handles SIGTERM is shutting down, and Slurm's SIGKILL will follow.
            if must_wait || signal == libc::SIGTERM {
                let _ = self.report.send(Event::StopForSignal(signal));
            }
        }
    }

    fn send(&self, program: Pid, signal: i32, if_early: fn(i32) -> EarlySignal) {
        if self.unsaved.get() && kills_by_default(signal) {
            let _ = self.report.send(Event::SentEarly(if_early(signal)));
        }
        send_signal(program, signal);
    }
}
