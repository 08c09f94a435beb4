//! Writes a summary, a comparison or a list as JSON.

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};
use slurm_nsys_protocol::text::steers_a_terminal;
use std::io::{self, Write};

/// Escapes all characters that can steer a terminal. JSON itself requires that only of the first
/// 32.
struct ForTerminals;

impl Formatter for ForTerminals {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        text.split_inclusive(steers_a_terminal)
            .try_for_each(|part| match part.char_indices().next_back() {
                Some((at, last)) if steers_a_terminal(last) => {
                    write!(out, "{}\\u{:04x}", &part[..at], u32::from(last))
                }
                _ => out.write_all(part.as_bytes()),
            })
    }
}

pub fn write(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut Serializer::with_formatter(&mut *out, ForTerminals))?;
    writeln!(out)
}
