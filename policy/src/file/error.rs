//! Explains why a policy file cannot be used, in words that tell the operator what to fix.

use crate::trust::Untrusted;
use slurm_nsys_protocol::text::{clean, unknown};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Untrusted(#[from] Untrusted),
    #[error("it cannot be read: {0}")]
    Io(#[from] std::io::Error),
    #[error("it is a FIFO that nothing writes to. Name a regular file.")]
    EmptyFifo,
    #[error("it is larger than the limit of 1 MiB")]
    TooLarge,
    #[error("it is saved as UTF-16 or UTF-32. Save it as UTF-8.")]
    WideEncoding,
    #[error("line {line}, column {column}: {reason}")]
    Syntax {
        line: usize,
        column: usize,
        reason: String,
    },
}

impl Error {
    /// Locates a parser's error in `text`, and rewords it so that it says what to fix.
    pub(super) fn from_toml(text: &str, error: &toml::de::Error) -> Error {
        let offset = error.span().map_or(0, |span| span.start).min(text.len());
        let lines_before = text
            .bytes()
            .take(offset)
            .filter(|byte| *byte == b'\n')
            .count();
        let line = text
            .split_inclusive('\n')
            .nth(lines_before)
            .unwrap_or_default();
        let reason = pasted_character(line).unwrap_or_else(|| explain(error.message()));
        Error::at(text.as_bytes(), offset, reason)
    }

    pub(super) fn at(text: &[u8], offset: usize, reason: String) -> Error {
        let before = String::from_utf8_lossy(&text[..offset.min(text.len())]);
        let last_line = before.rsplit('\n').next().unwrap_or_default();
        Error::Syntax {
            line: before.matches('\n').count() + 1,
            column: last_line.chars().count() + 1,
            reason,
        }
    }
}

/// Names a character that is hard to see, such as text pasted from a word processor or a web page
/// may contain.
fn pasted_character(line: &str) -> Option<String> {
    let code = line.split('#').next()?;
    let what = match code
        .trim_end()
        .chars()
        .find(|c| "\u{a0}\u{201c}\u{201d}\r".contains(*c))?
    {
        '\u{a0}' => "a non-breaking space. Replace it with a plain one",
        '\r' => "a carriage return with no line feed. Save the file with LF or CRLF",
        _ => "typographic quotes. Replace them with plain ones",
    };
    Some(format!("this line has {what}."))
}

/// Adds the likely fix to serde's and toml's messages.
fn explain(message: &str) -> String {
    // serde writes, for example: unknown field `alow`, expected one of `users`, `allow`
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    match quoted.split_first() {
        Some((key, known)) if message.starts_with("unknown field") => unknown("key", key, known),
        Some((&"version", _)) if message.starts_with("missing field") => {
            "there is no version. Start the file with: version = 1".into()
        }
        _ if message.contains("map, expected a sequence") => {
            "this table may repeat, so write its name in double brackets, as [[rule]] or \
             [[nsys]]."
                .into()
        }
        _ => clean(&in_plain_words(message), 600),
    }
}

/// Replaces the name of a Rust type at the end of serde's message.
fn in_plain_words(message: &str) -> String {
    let Some((start, kind)) = message.rsplit_once(", expected ") else {
        return message.into();
    };
    let kind = match kind {
        "u32" => "a whole number from 0 to 4294967295, without quotes",
        "i32" | "i64" => "a small whole number, without quotes",
        "a sequence" => "a list in square brackets",
        _ if kind.starts_with("struct ") => "a table",
        _ => kind,
    };
    format!("{start}, expected {kind}")
}
