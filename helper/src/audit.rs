//! Writes the audit log: one line of `key=value` fields per event, to the local syslog.
//!
//! Logging never waits. A line that syslog cannot take now is kept, and sent with a later one.

use slurm_nsys_protocol::lease::Who;
use slurm_nsys_protocol::text::clean;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

const SOCKET: &str = "/dev/log";
/// The syslog priority for facility authpriv and severity notice.
const PRIORITY: u8 = 10 << 3 | 5;
/// The longest value of a field, in bytes after escaping.
const MAX_VALUE: usize = 300;
/// Before it exits, the helper tries this often to send what is left, with this pause in between.
const LAST_TRIES: u32 = 40;
const PAUSE: Duration = Duration::from_millis(50);

thread_local! {
    static UNSENT: RefCell<VecDeque<String>> = const { RefCell::new(VecDeque::new()) };
}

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
    UNSENT.with_borrow_mut(|unsent| unsent.push_back(line));
    flush();
}

/// Sends as many of the kept lines as syslog takes now. Returns whether none is left.
pub fn flush() -> bool {
    UNSENT.with_borrow_mut(|unsent| {
        while let Some(line) = unsent.front() {
            if deliver(line).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                return false;
            }
            unsent.pop_front();
        }
        true
    })
}

/// Gives syslog a moment for the kept lines. Call this once nobody waits for the helper.
pub fn flush_before_exit() {
    for _ in 0..LAST_TRIES {
        if flush() {
            return;
        }
        std::thread::sleep(PAUSE);
    }
}

/// Forgets the kept lines in a forked child, because the parent sends them.
pub fn forget_parents_lines() {
    UNSENT.take();
}

fn deliver(line: &str) -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    match socket.send_to(line.as_bytes(), SOCKET) {
        // Some syslog daemons listen on a stream socket instead.
        Err(error) if error.raw_os_error() == Some(libc::EPROTOTYPE) => {
            crate::sys::connect(SOCKET)?.write_all(line.as_bytes())
        }
        sent => sent.map(drop),
    }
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
