//! Makes untrusted text safe to print in one line of a terminal or a log, and suggests fixes for
//! misspelt words.

use std::io::Write;

/// The longest line that [`say`] prints, in characters.
const MAX_LINE: usize = 2000;

/// Returns whether `c` is a control character, or one that breaks or reorders a line.
pub fn steers_a_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes control characters, and cuts the text after `limit` characters.
pub fn clean(text: &str, limit: usize) -> String {
    let mut out = String::new();
    for (count, c) in text.chars().enumerate() {
        if count == limit {
            out.push_str("...");
            break;
        }
        if steers_a_terminal(c) {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

/// Cleans, shortens and quotes a value for use inside a message.
pub fn quote(value: &str) -> String {
    format!("'{}'", clean(value, 60))
}

/// Prints one `nsys:` line to stderr in a single write. A failure to write is ignored.
pub fn say(message: &str) {
    let line = format!("nsys: {}\n", clean(message, MAX_LINE));
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// Returns the known word that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.to_lowercase().chars().take(64).collect();
    known
        .into_iter()
        .map(|name| (strsim::damerau_levenshtein(&word, name), name))
        .filter(|(distance, name)| *distance <= name.len().div_ceil(3))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}

/// Says that `word` is none of the `known` words, and what to write instead.
pub fn unknown(what: &str, word: &str, known: &[&str]) -> String {
    let fix = match closest(word, known.iter().copied()) {
        Some(name) => format!("Did you mean '{name}'?"),
        None => format!("Choose from: {}.", known.join(", ")),
    };
    format!("unknown {what} {}. {fix}", quote(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_cannot_forge_a_line_or_move_the_cursor() {
        assert_eq!(
            clean("a\nb\x1b[2J\u{202e}é", 99),
            "a\\nb\\u{1b}[2J\\u{202e}é"
        );
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(clean("ééééé", 3), "ééé...");
    }

    #[test]
    fn only_a_near_word_is_suggested() {
        assert_eq!(closest("CDUA", ["cublas", "cuda"]), Some("cuda"));
        assert_eq!(closest("zzz", ["cublas", "cuda"]), None);
    }
}
