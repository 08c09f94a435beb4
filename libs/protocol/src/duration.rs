//! Parses lengths of time, which options and the policy write in the same way.

use crate::text::quote;
use serde::Deserialize;
use std::str::FromStr;

/// A number of whole seconds, written as `90`, `90s`, `5m` or `1h`. It is at most a year.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Seconds(pub u32);

const YEAR: u32 = 365 * 24 * 3600;

impl FromStr for Seconds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        let digits = lower.bytes().take_while(u8::is_ascii_digit).count();
        let (number, unit) = lower.split_at(digits);
        let scale = match unit.trim() {
            "" | "s" if digits > 0 => 1,
            "m" if digits > 0 => 60,
            "h" if digits > 0 => 3600,
            _ => {
                return Err(format!(
                    "{} is not a time. Write whole numbers, as 90, 90s, 5m or 1h.",
                    quote(text)
                ));
            }
        };
        number
            .parse::<u32>()
            .ok()
            .and_then(|number| number.checked_mul(scale))
            .filter(|seconds| *seconds <= YEAR)
            .map(Seconds)
            .ok_or_else(|| format!("{} is too long. The limit is a year.", quote(text)))
    }
}

impl TryFrom<String> for Seconds {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_scale_to_seconds() {
        for (text, seconds) in [("90", 90), ("90s", 90), (" 5 M ", 300), ("1h", 3600)] {
            assert_eq!(text.parse(), Ok(Seconds(seconds)), "{text}");
        }
    }

    #[test]
    fn other_spellings_and_overflows_are_refused() {
        for text in [
            "",
            "s",
            "1.5",
            "-1",
            "5ms",
            "1:30",
            "9999999h",
            "99999999999",
        ] {
            assert!(text.parse::<Seconds>().is_err(), "{text}");
        }
    }
}
