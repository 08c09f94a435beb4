//! Serves this runner's control socket, on a thread of its own.

use super::squeue::Squeue;
use super::timed_window;
use crate::event::Event;
use slurm_nsys_job::handoff::TaskSpec;
use slurm_nsys_node::control::{self, Question};
use slurm_nsys_policy::file::Policy;
use std::os::unix::net::UnixListener;
use std::sync::mpsc::Sender;
use std::time::Duration;
use std::{io, thread};

const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);

pub fn spawn(
    socket: UnixListener,
    spec: &TaskSpec,
    policy: &Policy,
    events: Sender<Event>,
) -> io::Result<()> {
    let squeue = Squeue::new(spec, policy);
    thread::Builder::new()
        .spawn(move || serve(&socket, squeue, &events))
        .map(drop)
}

fn serve(socket: &UnixListener, mut squeue: Squeue, events: &Sender<Event>) {
    for client in socket
        .incoming()
        .map_while(Result::ok)
        .filter(control::is_own_user)
    {
        let _ = client.set_read_timeout(Some(CLIENT_TIMEOUT));
        let _ = client.set_write_timeout(Some(CLIENT_TIMEOUT));
        match control::receive(&client) {
            Ok(Question::Command(command)) => {
                let _ = events.send(Event::Command(command, client));
            }
            Ok(Question::Window { seconds }) => {
                let length = Duration::from_secs(seconds.into());
                let _ = timed_window::open(length, client, events);
            }
            Ok(Question::End { limit, fresh }) => {
                // If Slurm does not tell, the socket is closed without an answer.
                if let Some(end) = squeue.end(limit, fresh) {
                    let _ = control::send(&client, &end);
                }
            }
            Err(_) => {}
        }
    }
}
