//! Prints results to a reader that may stop reading early.

use std::io::{self, BufWriter, StdoutLock, Write};

/// Lets `write` write to stdout through a buffer. It is no error if the reader has gone, as `head`
/// does.
pub fn write_with(
    write: impl FnOnce(&mut BufWriter<StdoutLock>) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

pub fn write(text: &str) -> io::Result<()> {
    write_with(|out| out.write_all(text.as_bytes()))
}

pub fn line(text: &str) -> io::Result<()> {
    write(&format!("{text}\n"))
}

/// Prints a line to stderr. A failure is ignored, as there is nowhere to report it.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Returns the terminal's lines and columns, or `None` if stdout is not a terminal.
pub fn size() -> Option<(usize, usize)> {
    let (lines, columns) = console::Term::stdout().size_checked()?;
    Some((lines.into(), columns.into()))
}
