//! Opens a manual window, and closes it after a given time, for `slurm-nsys start --for`.
//!
//! The runner keeps the time, so that the window closes even if that command has been ended.

use crate::event::Event;
use slurm_nsys_node::control::{self, Answer, ControlCommand};
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

const OVERTAKEN: &str = "a later slurm-nsys stop or start --for has taken over its window.";

/// Dropping this leaves the window to whoever has given a later command.
pub struct Timer {
    _cancels: Sender<()>,
}

pub fn open(length: Duration, client: UnixStream, events: &Sender<Event>) -> io::Result<Timer> {
    let (cancels, cancelled) = mpsc::channel();
    let (ours, for_the_driver) = UnixStream::pair()?;
    let later_events = events.clone();
    thread::Builder::new().spawn(move || {
        let Ok(answer) = control::receive::<Answer>(&ours) else {
            return;
        };
        let _ = control::send(&client, &answer);
        if answer.problem.is_some() {
            return;
        }
        if cancelled.recv_timeout(length) == Err(RecvTimeoutError::Timeout) {
            let _ = later_events.send(Event::Command(ControlCommand::Stop, client));
        } else {
            let problem = Some(OVERTAKEN.into());
            let _ = control::send(&client, &Answer { problem, ..answer });
        }
    })?;
    let _ = events.send(Event::Command(ControlCommand::Start, for_the_driver));
    Ok(Timer { _cancels: cancels })
}
