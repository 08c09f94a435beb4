//! Carries stdio and the exit status between the host and the VM, over one byte stream.

use std::io::{self, Read, Write};
use std::sync::Mutex;

pub const STDIN: u8 = 0;
pub const STDOUT: u8 = 1;
pub const STDERR: u8 = 2;
pub const EXIT: u8 = 3;
pub const BOOTED: u8 = 4;

pub fn send(line: &Mutex<impl Write>, kind: u8, bytes: &[u8]) -> io::Result<()> {
    let frame = [&[kind], &(bytes.len() as u16).to_le_bytes()[..], bytes].concat();
    line.lock()
        .map_err(|_| io::ErrorKind::Other)?
        .write_all(&frame)
}

pub fn receive(mut line: impl Read) -> io::Result<(u8, Vec<u8>)> {
    let mut head = [0; 3];
    line.read_exact(&mut head)?;
    let mut bytes = vec![0; u16::from_le_bytes([head[1], head[2]]).into()];
    line.read_exact(&mut bytes)?;
    Ok((head[0], bytes))
}

/// An empty frame marks the end.
pub fn forward(mut source: impl Read, line: &Mutex<impl Write>, kind: u8) -> io::Result<()> {
    let mut bytes = [0; 16384];
    loop {
        let count = source.read(&mut bytes).unwrap_or(0);
        send(line, kind, &bytes[..count])?;
        if count == 0 {
            return Ok(());
        }
    }
}
