//! The warnings and errors that nsys writes only into the report.

use super::{Export, text};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

const TABLE: &str = "DIAGNOSTIC_EVENT";
const MAX_DIAGNOSTICS: usize = 200;
/// In characters, and in bytes.
const MAX_TEXT: usize = 2000;
const MAX_LINE: u64 = 64 << 10;

fn note(found: &mut Vec<String>, text: &str) {
    let words: Vec<&str> = text.split_whitespace().collect();
    let line: String = words.join(" ").chars().take(MAX_TEXT).collect();
    if found.len() < MAX_DIAGNOSTICS && !line.is_empty() && !found.contains(&line) {
        found.push(line);
    }
}

pub(super) fn in_table(export: &Export) -> rusqlite::Result<Option<Vec<String>>> {
    let mut found = Vec::new();
    // 2 is a warning, and 3 an error.
    export.each("text", TABLE, "WHERE severity IN (2, 3)", |row| {
        note(&mut found, &text(row, 0).unwrap_or_default());
        Ok(())
    })?;
    Ok(export.has(TABLE).then_some(found))
}

/// From `nsys export --type=text`, which is the text form of Protocol Buffers.
pub fn in_text(path: &Path) -> io::Result<Vec<String>> {
    parse(BufReader::with_capacity(1 << 16, File::open(path)?))
}

fn parse(mut export: impl BufRead) -> io::Result<Vec<String>> {
    let (mut found, mut line, mut is_inside, mut matters) = (Vec::new(), Vec::new(), false, false);
    while export
        .by_ref()
        .take(MAX_LINE)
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
                note(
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
