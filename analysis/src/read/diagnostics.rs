//! Reads the warnings and errors that nsys writes only into the report.

use super::database::{Database, Result, text};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

pub(super) const TABLE: &str = "DIAGNOSTIC_EVENT";
const MAX_DIAGNOSTICS: usize = 200;
const MAX_TEXT_CHARS: usize = 2000;
const MAX_LINE_BYTES: u64 = 64 << 10;

/// Adds a diagnostic as a single line, unless the list has it already or is full.
fn add_once(found: &mut Vec<String>, text: &str) {
    let words: Vec<&str> = text.split_whitespace().collect();
    let line: String = words.join(" ").chars().take(MAX_TEXT_CHARS).collect();
    if found.len() < MAX_DIAGNOSTICS && !line.is_empty() && !found.contains(&line) {
        found.push(line);
    }
}

/// Reads the diagnostics in an SQLite export. Returns `None` if the export leaves them out.
pub(super) fn in_table(database: &Database) -> Result<Option<Vec<String>>> {
    let mut found = Vec::new();
    // Severity 2 is a warning, and 3 is an error.
    database.for_each_row("text", TABLE, "WHERE severity IN (2, 3)", |row| {
        add_once(&mut found, &text(row, 0).unwrap_or_default());
        Ok(())
    })?;
    Ok(database.has_table(TABLE).then_some(found))
}

/// Reads the diagnostics in the output of `nsys export --type=text`, which is the text form of
/// Protocol Buffers.
pub fn in_text(path: &Path) -> io::Result<Vec<String>> {
    parse(BufReader::with_capacity(1 << 16, File::open(path)?))
}

fn parse(mut export: impl BufRead) -> io::Result<Vec<String>> {
    let (mut found, mut line, mut is_inside, mut matters) = (Vec::new(), Vec::new(), false, false);
    while export
        .by_ref()
        .take(MAX_LINE_BYTES)
        .read_until(b'\n', &mut line)?
        > 0
    {
        if !line.starts_with(b" ") {
            (is_inside, matters) = (line.starts_with(b"DiagnosticEvent"), false);
        } else if is_inside {
            matters |= matches!(line.trim_ascii(), b"Level: Warning" | b"Level: Error");
            if let Some(quoted) = line
                .trim_ascii()
                .strip_prefix(b"Text: \"")
                .filter(|_| matters)
            {
                add_once(
                    &mut found,
                    &String::from_utf8_lossy(&unescape(
                        quoted.strip_suffix(b"\"").unwrap_or(quoted),
                    )),
                );
            }
        }
        line.clear();
    }
    Ok(found)
}

/// Decodes the escapes in a quoted string. Line breaks and tabs become spaces.
fn unescape(mut rest: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    loop {
        let (byte, after) = match rest {
            [
                b'\\',
                a @ b'0'..=b'3',
                b @ b'0'..=b'7',
                c @ b'0'..=b'7',
                after @ ..,
            ] => ((a & 7) << 6 | (b & 7) << 3 | c & 7, after),
            [b'\\', b'n' | b'r' | b't', after @ ..] => (b' ', after),
            [b'\\', byte, after @ ..] | [byte, after @ ..] => (*byte, after),
            [] => return bytes,
        };
        bytes.push(byte);
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_warnings_and_errors_are_taken_and_each_once() {
        let event = |kind: &str, level: &str, text: &str| {
            format!("{kind} {{\n  Level: {level}\n  Text: \"{text}\"\n}}\n")
        };
        let export = [
            event("DiagnosticEvent_", "Warning", r#"caf\303\251 \n\"x\" \\n"#),
            event("DiagnosticEvent_", "Info", "started"),
            event("NvtxEvent", "Error", "a range"),
            event("DiagnosticEvent_", "Error", "lost"),
            event("DiagnosticEvent_", "Error", "lost"),
        ];
        assert_eq!(
            parse(export.concat().as_bytes()).unwrap(),
            [r#"café "x" \n"#, "lost"]
        );
    }
}
