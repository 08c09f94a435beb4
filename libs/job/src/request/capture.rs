//! Parses `--nsys-capture`, which says when nsys collects.

use slurm_nsys_protocol::duration::Seconds;
use slurm_nsys_protocol::text::quote;
use std::str::FromStr;

/// The most ranges that one rank captures.
pub const MAX_RANGES: u32 = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Capture {
    /// Collect for the whole run.
    #[default]
    All,
    /// Collect from each `cudaProfilerStart` to the next `cudaProfilerStop`.
    CudaApi,
    /// Collect during the NVTX ranges that match this `NAME` or `NAME@DOMAIN`.
    Nvtx(String),
    /// Collect between two times, counted from the program's start. `to` is later than `from`.
    Time { from: Seconds, to: Option<Seconds> },
    /// Collect from `slurm-nsys start` to `slurm-nsys stop`.
    Manual,
    /// Start no nsys, and only hold the leases, for another tool.
    Never,
}

impl Capture {
    /// Returns whether the program itself opens and closes the windows.
    pub fn is_by_range(&self) -> bool {
        matches!(self, Capture::CudaApi | Capture::Nvtx(_))
    }

    /// Returns whether there can be more than one window.
    pub fn can_repeat(&self) -> bool {
        self.is_by_range() || *self == Capture::Manual
    }
}

impl std::fmt::Display for Capture {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Capture::All => write!(f, "all"),
            Capture::CudaApi => write!(f, "cuda-api"),
            Capture::Nvtx(name) => write!(f, "nvtx:{name}"),
            Capture::Time { from, to: Some(to) } => write!(f, "time:{}-{}", from.0, to.0),
            Capture::Time { from, to: None } => write!(f, "time:{}-", from.0),
            Capture::Manual => write!(f, "manual"),
            Capture::Never => write!(f, "none"),
        }
    }
}

impl FromStr for Capture {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, detail) = text
            .split_once(':')
            .map_or((text, None), |(kind, detail)| (kind, Some(detail.trim())));
        let window = match (kind.trim().to_ascii_lowercase().as_str(), detail) {
            ("all", None) => return Ok(Capture::All),
            ("cuda-api" | "cudaprofilerapi", None) => return Ok(Capture::CudaApi),
            ("manual", None) => return Ok(Capture::Manual),
            ("none", None) => return Ok(Capture::Never),
            ("nvtx", None | Some("")) => {
                return Err("the range has no name. Write nvtx:NAME, such as nvtx:epoch.".into());
            }
            ("nvtx", Some(name)) if name.contains(char::is_control) => {
                return Err(format!(
                    "the name {} holds a control character. Retype it.",
                    quote(name)
                ));
            }
            ("nvtx", Some(name)) => return Ok(Capture::Nvtx(name.into())),
            ("time", Some(window)) => window.split_once('-'),
            _ => None,
        };
        let (from, to) = window.ok_or_else(|| {
            format!(
                "{} is not a capture. Write all, cuda-api, nvtx:NAME, manual, none, or \
                 time:FROM-[TO] such as time:30-2m.",
                quote(text)
            )
        })?;
        let from = from.parse()?;
        let to = Some(to.trim()).filter(|to| !to.is_empty());
        let to = to.map(str::parse).transpose()?;
        if to.is_some_and(|to| to <= from) {
            return Err(format!(
                "the window {} is empty. TO is its end, not its length, so make it later than \
                 FROM.",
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
        let window = |from, to: Option<u32>| Capture::Time {
            from: Seconds(from),
            to: to.map(Seconds),
        };
        assert_eq!("TIME: 30 - 2m".parse(), Ok(window(30, Some(120))));
        assert_eq!("time:5m-".parse(), Ok(window(300, None)));
        assert_eq!("All".parse(), Ok(Capture::All));
    }

    #[test]
    fn a_ranges_name_keeps_its_letter_case_and_its_colons() {
        assert_eq!(
            "NVTX: Model::Step 1".parse(),
            Ok(Capture::Nvtx("Model::Step 1".into()))
        );
    }

    #[test]
    fn empty_and_malformed_windows_are_refused() {
        for text in [
            "", "time:5", "time:-5", "time:5-5", "time:9-2", "time:a-b", "tim:1-2", "nvtx",
            "nvtx: ", "manual:1",
        ] {
            assert!(text.parse::<Capture>().is_err(), "{text}");
        }
    }
}
