//! When to collect.

use crate::duration::Seconds;
use crate::text::quote;
use std::str::FromStr;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Capture {
    #[default]
    All,
    /// Counted from the program's start. `to` is later than `from`.
    Time { from: Seconds, to: Option<Seconds> },
}

impl FromStr for Capture {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        if lower == "all" {
            return Ok(Capture::All);
        }
        let (from, to) = lower
            .split_once(':')
            .filter(|(kind, _)| kind.trim() == "time")
            .and_then(|(_, window)| window.split_once('-'))
            .ok_or_else(|| {
                format!(
                    "{} is not a capture. Write all or time:FROM-[TO], such as time:30-2m or time:5m-.",
                    quote(text)
                )
            })?;
        let from = from.parse()?;
        let to = Some(to.trim()).filter(|to| !to.is_empty());
        let to = to.map(str::parse).transpose()?;
        if to.is_some_and(|to| to <= from) {
            return Err(format!(
                "the window {} is empty. TO is its end, not its length, so make it later than FROM.",
                quote(text)
            ));
        }
        Ok(Capture::Time { from, to })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_may_be_open_ended() {
        let window = |from, to: Option<u32>| Capture::Time { from: Seconds(from), to: to.map(Seconds) };
        assert_eq!("TIME: 30 - 2m".parse(), Ok(window(30, Some(120))));
        assert_eq!("time:5m-".parse(), Ok(window(300, None)));
        assert_eq!("All".parse(), Ok(Capture::All));
    }

    #[test]
    fn empty_and_malformed_windows_are_refused() {
        for text in ["", "time:5", "time:-5", "time:5-5", "time:9-2", "time:a-b", "tim:1-2"] {
            assert!(text.parse::<Capture>().is_err(), "{text}");
        }
    }
}
