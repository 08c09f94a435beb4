//! One step of the state machine.

use super::interface::{Input, Observer, Transition};
use super::state::{Machine, State};
use std::mem;
use std::time::{Duration, Instant};

impl<C> Machine<C> {
    /// Takes note of all that has happened since the last step, and makes at most one transition.
    ///
    /// Because of that limit, the observer never has to answer before earlier actions have taken
    /// effect.
    pub fn step(
        &mut self,
        inputs: Vec<Input<C>>,
        now: Instant,
        observer: &impl Observer,
    ) -> Transition<C> {
        for input in inputs {
            self.take_note(input, now);
        }
        self.release_shim_if_safe(now);
        if let Some(watchdog) = &mut self.nsys.watchdog {
            self.nsys.has_hung |= watchdog.has_hung(now, || observer.activity());
        }

        let (state, mut wait) = match mem::replace(&mut self.state, State::Done) {
            State::Collecting => self.collecting(now, observer),
            State::OpeningWindow(client) => self.opening_window(client, now, observer),
            State::ClosingWindow(client) => self.closing_window(client, now, observer),
            State::ConvertingWindow(client, imports) => {
                self.converting_window(client, imports, now, observer)
            }
            State::Stopping => self.stopping(now, observer),
            State::Finishing => self.finishing(observer),
            State::AwaitingStop(nsys) => self.awaiting_stop(nsys),
            State::Converting(nsys, imports) => self.converting(nsys, imports, now, observer),
            State::ConvertingAgain => self.converting_again(now, observer),
            State::Saved => self.saved(now),
            State::CleaningUp(until) => self.cleaning_up(until, now),
            State::Done => (State::Done, Duration::ZERO),
        };
        self.state = state;

        if let Some(watchdog) = &self.nsys.watchdog {
            wait = wait.min(watchdog.until_next_tick(now));
        }
        Transition {
            actions: mem::take(&mut self.actions),
            wait,
        }
    }
}
