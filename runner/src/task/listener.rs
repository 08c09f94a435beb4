//! Serves this runner's control socket, on a thread of its own.

use super::limit::Slurm;
use super::supervisor::Event;
use slurm_nsys_node::control::{self, Question};
use std::os::unix::net::UnixListener;
use std::sync::mpsc::Sender;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(5);

pub fn serve(socket: &UnixListener, mut slurm: Slurm, events: &Sender<Event>) {
    for peer in socket
        .incoming()
        .map_while(Result::ok)
        .filter(control::is_own_user)
    {
        let _ = (
            peer.set_read_timeout(Some(PATIENCE)),
            peer.set_write_timeout(Some(PATIENCE)),
        );
        match control::receive(&peer) {
            Ok(Question::Command(order)) => drop(events.send(Event::Command(order, peer))),
            // If Slurm does not tell, the line stays unanswered.
            Ok(Question::End { limit, fresh }) => drop(
                slurm
                    .end(limit, fresh)
                    .map(|end| control::send(&peer, &end)),
            ),
            Err(_) => {}
        }
    }
}
