//! Writes the audit log: one line of `key=value` fields per event, to the local syslog.

use slurm_nsys_protocol::lease::Who;
use slurm_nsys_protocol::text::clean;
use std::io::Write;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

const SOCKET: &str = "/dev/log";
/// The syslog priority for facility authpriv and severity notice.
const PRIORITY: u8 = 10 << 3 | 5;
/// The longest value of a field, in bytes after escaping.
const MAX_VALUE: usize = 300;
/// A log that is stuck must not hold up an undo.
const TIMEOUT: Duration = Duration::from_millis(200);

/// Formats one field so that no value can end the field or the line early.
fn field(key: &str, value: &str) -> String {
    let mut value = clean(&value.replace(['"', '\\'], "'"), MAX_VALUE);
    while value.len() > MAX_VALUE {
        value.pop();
    }
    let is_plain = !value.is_empty()
        && value
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.,:/@".contains(c));
    if is_plain {
        format!(" {key}={value}")
    } else {
        format!(" {key}=\"{value}\"")
    }
}

fn send(fields: &[(&str, &str)]) {
    let fields: String = fields
        .iter()
        .map(|(key, value)| field(key, value))
        .collect();
    let line = format!("<{PRIORITY}>slurm-nsys[{}]:{fields}\n", std::process::id());
    let sent = UnixDatagram::unbound().and_then(|socket| {
        socket.set_write_timeout(Some(TIMEOUT))?;
        socket.send_to(line.as_bytes(), SOCKET)
    });
    // Some syslog daemons listen on a stream socket instead.
    if sent.is_err_and(|error| error.raw_os_error() == Some(libc::EPROTOTYPE)) {
        let _ = connect_stream().map(|mut stream| stream.write_all(line.as_bytes()));
    }
}

fn connect_stream() -> nix::Result<std::fs::File> {
    use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};
    let socket = socket(
        AddressFamily::Unix,
        SockType::Stream,
        SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK,
        None,
    )?;
    connect(
        std::os::fd::AsRawFd::as_raw_fd(&socket),
        &UnixAddr::new(SOCKET)?,
    )?;
    Ok(socket.into())
}

/// Logs an event that concerns one task. A log that cannot be written is ignored.
pub fn log(event: &str, who: &Who, resource: &str, detail: &str) {
    let [uid, job, task] = [who.uid, who.job, who.task].map(|number| number.to_string());
    let who = [
        ("user", &*who.user),
        ("uid", &uid),
        ("job", &job),
        ("step", &who.step),
        ("task", &task),
    ];
    send(
        &[
            &[("event", event)],
            &who[..],
            &[("resource", resource), ("detail", detail)],
        ]
        .concat(),
    );
}

/// Logs the refusal of a caller whose step is not known.
pub fn refuse_unknown_caller(uid: u32, reason: &str) {
    send(&[
        ("event", "refusal"),
        ("uid", &uid.to_string()),
        ("detail", reason),
    ]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_end_its_field_or_its_line() {
        assert_eq!(
            field("k", "a\\\" user=root\n\x1b%s"),
            r#" k="a'' user=root\n\u{1b}%s""#
        );
        assert!(field("k", &"é\n".repeat(50_000)).len() <= MAX_VALUE + 5);
    }
}
