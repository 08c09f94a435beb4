//! Opens a manual window, and closes it after a given time, for `slurm-nsys start --for`.
//!
//! The runner keeps the time, so that the window closes even if that command has been ended.

use crate::event::Event;
use slurm_nsys_node::control::{self, Answer, ControlCommand};
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::{Duration, Instant};

pub const OVERTAKEN: &str = "a later slurm-nsys stop or start --for has taken over its window.";

/// Gives the start command. Once the window is open, a stop command follows that is due at its end.
pub fn open(length: Duration, client: UnixStream, events: &Sender<Event>) -> io::Result<()> {
    let (ours, for_the_driver) = UnixStream::pair()?;
    let later_events = events.clone();
    thread::Builder::new().spawn(move || -> io::Result<()> {
        let answer: Answer = control::receive(&ours)?;
        // The driver must have the stop command before the user can give another.
        if answer.problem.is_none() {
            let _ = later_events.send(Event::StopAt(Instant::now() + length, client.try_clone()?));
        }
        control::send(&client, &answer)
    })?;
    let _ = events.send(Event::Command(ControlCommand::Start, for_the_driver));
    Ok(())
}
