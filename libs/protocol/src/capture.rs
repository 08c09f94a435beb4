//! Parses how large a capture may grow and when it is converted. Options and the policy write both
//! in the same way.

use crate::text::{quote, unknown};
use serde::Deserialize;
use std::str::FromStr;

/// Says when a raw capture becomes a report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Convert {
    #[default]
    Step,
    /// The step leaves the raw capture to `slurm-nsys summary` and `convert`.
    Later,
}

impl TryFrom<String> for Convert {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "step" => Ok(Convert::Step),
            "later" => Ok(Convert::Later),
            _ => Err(unknown("time to convert", &text, &["step", "later"])),
        }
    }
}

/// A number of bytes, written as `500M`, `1.5G`, `2GiB` or `none`. As in Slurm, the units are
/// binary, and a bare number is in MiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct MaxSize(pub u64);

impl MaxSize {
    pub const NONE: MaxSize = MaxSize(u64::MAX);
    /// nsys takes a part of this for a program that does nothing.
    const LEAST: u64 = 4 << 20;
}

impl FromStr for MaxSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
        let shift = match unit {
            "none" if number.is_empty() => return Ok(MaxSize::NONE),
            "k" | "kb" | "kib" => Some(10),
            "" | "m" | "mb" | "mib" => Some(20),
            "g" | "gb" | "gib" => Some(30),
            "t" | "tb" | "tib" => Some(40),
            _ => None,
        };
        let size = shift.zip(number.trim().parse::<f64>().ok());
        size.map(|(shift, number)| MaxSize((number * (1u64 << shift) as f64) as u64))
            .filter(|size| size.0 >= MaxSize::LEAST)
            .ok_or_else(|| {
                format!(
                    "{} is not a size of 4M or more. Write it as 500M, 2G or none.",
                    quote(text)
                )
            })
    }
}

impl TryFrom<String> for MaxSize {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for (text, mib) in [
            ("500", 500),
            ("500M", 500),
            (" 1.5 GiB", 1536),
            ("2gb", 2048),
            ("8192K", 8),
        ] {
            assert_eq!(text.parse(), Ok(MaxSize(mib << 20)), "{text}");
        }
        assert_eq!("None".parse(), Ok(MaxSize::NONE));
        for text in [
            "", "0", "-5G", "1M", "G", "5X", "1,5G", "nan", "inf", "5none", "1e9",
        ] {
            assert!(text.parse::<MaxSize>().is_err(), "{text}");
        }
    }
}
