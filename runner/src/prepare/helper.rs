//! Calls the setuid helper.

use slurm_nsys_policy::decision::Resources;
use slurm_nsys_policy::fields::Reader;
use slurm_nsys_policy::handoff::Handoff;
use slurm_nsys_policy::reply::{END, Reply};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

/// If it takes longer, the socket is closed, and the helper undoes what it gets to do.
const PATIENCE: Duration = Duration::from_secs(120);

const NOT_INSTALLED: &str = "the helper is not installed";
const NO_ANSWER: &str = "the helper gave no answer";

/// A reply's error, as a reason for the user.
pub fn reason(error: &str) -> String {
    let is_a_refusal = error != NOT_INSTALLED && !error.starts_with(NO_ANSWER);
    if is_a_refusal {
        format!("the helper refused: {error}")
    } else {
        error.into()
    }
}

pub fn acquire(
    handoff: &Handoff,
    wanted: Resources,
    helpers_end: OwnedFd,
    lease: &UnixStream,
) -> Reply {
    call(handoff, wanted, helpers_end, lease).unwrap_or_else(|error| {
        Reply::failed(match error.kind() {
            io::ErrorKind::NotFound => NOT_INSTALLED.into(),
            io::ErrorKind::WouldBlock => format!("{NO_ANSWER} in time"),
            io::ErrorKind::UnexpectedEof => format!("{NO_ANSWER} before it ended"),
            _ => format!("{NO_ANSWER}: {error}"),
        })
    })
}

fn call(
    handoff: &Handoff,
    wanted: Resources,
    helpers_end: OwnedFd,
    mut lease: &UnixStream,
) -> io::Result<Reply> {
    lease.set_read_timeout(Some(PATIENCE))?;
    let claims = [(wanted.persistence, "persistence"), (wanted.dcgm, "dcgm")];
    let mut first_process = Command::new(std::env::current_exe()?.with_file_name("helper"))
        .args([
            "acquire",
            &handoff.local_task.to_string(),
            &handoff.position.to_string(),
        ])
        .args(
            claims
                .iter()
                .filter(|(is_wanted, _)| *is_wanted)
                .map(|(_, word)| word),
        )
        .args(&handoff.gpus)
        .stdin(helpers_end)
        .spawn()?;
    let (mut bytes, mut byte) = (Vec::new(), [0]);
    // Byte by byte, since what follows the end is for the runner.
    while !bytes.ends_with(&[&[0], END].concat()) {
        lease.read_exact(&mut byte)?;
        bytes.extend(byte);
    }
    first_process.wait()?;
    Ok(Reply::read(&Reader(&bytes)))
}
