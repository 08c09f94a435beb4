//! Calls the setuid helper.

use slurm_nsys_job::handoff::TaskSpec;
use slurm_nsys_protocol::fields::Reader;
use slurm_nsys_protocol::reply::{END, Reply};

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

/// If the helper takes longer, the socket is closed, and the helper undoes whatever it has changed.
const TIMEOUT: Duration = Duration::from_secs(120);

/// The helper refused the call, or did not answer it.
#[derive(Default)]
pub struct Failure {
    /// A clause for the user.
    pub reason: String,
    /// The helper may have got as far as these two parts of its decision.
    pub denied: bool,
    pub max_ranks: Option<u32>,
}

/// Asks for the leases. `gpus` are the UUIDs of the task's GPUs, and `claims` the words that say
/// what it needs.
pub fn acquire(
    spec: &TaskSpec,
    gpus: &[String],
    claims: &[&str],
    helpers_end: OwnedFd,
    lease: &UnixStream,
) -> Result<Reply, Failure> {
    let reason = match call(spec, gpus, claims, helpers_end, lease) {
        Ok(Reply {
            error: Some(error),
            denied,
            max_ranks,
            ..
        }) => {
            return Err(Failure {
                reason: format!("the helper refused: {error}"),
                denied,
                max_ranks,
            });
        }
        Ok(reply) => return Ok(reply),
        Err(error) => match error.kind() {
            io::ErrorKind::NotFound => "the helper is not installed".into(),
            io::ErrorKind::WouldBlock => "the helper gave no answer in time".into(),
            io::ErrorKind::UnexpectedEof => "the helper gave no answer before it ended".into(),
            _ => format!("the helper gave no answer: {error}"),
        },
    };
    Err(Failure {
        reason,
        ..Failure::default()
    })
}

fn call(
    spec: &TaskSpec,
    gpus: &[String],
    claims: &[&str],
    helpers_end: OwnedFd,
    mut lease: &UnixStream,
) -> io::Result<Reply> {
    lease.set_read_timeout(Some(TIMEOUT))?;
    let mut first_process = Command::new(std::env::current_exe()?.with_file_name("helper"))
        .args([
            "acquire",
            &spec.local_task.to_string(),
            &spec.position.to_string(),
        ])
        .args(claims)
        .args(gpus)
        .stdin(helpers_end)
        .spawn()?;
    let (mut bytes, mut byte) = (Vec::new(), [0]);
    // The reply is read byte by byte, because what follows its end is for the runner.
    while !bytes.ends_with(&[&[0], END].concat()) {
        lease.read_exact(&mut byte)?;
        bytes.extend(byte);
    }
    first_process.wait()?;
    Ok(Reply::read(&Reader(&bytes)))
}
