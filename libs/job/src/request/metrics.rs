//! Parses `--nsys-gpu-metrics`, which asks for the GPUs' hardware metrics.

use slurm_nsys_protocol::text::quote;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuMetrics {
    /// The sampling frequency. If this is `None`, nsys uses its default.
    pub hertz: Option<u32>,
}

impl FromStr for GpuMetrics {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        if lower.is_empty() {
            return Ok(GpuMetrics { hertz: None });
        }
        match lower.trim_end_matches("hz").trim_end().parse() {
            Ok(hertz @ 10..=200_000) => Ok(GpuMetrics { hertz: Some(hertz) }),
            _ => Err(format!(
                "{} is not a frequency that nsys takes. Give 10 to 200000, in Hz.",
                quote(text)
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_frequency_is_optional_and_bounded() {
        let hertz = |text: &str| text.parse::<GpuMetrics>().map(|metrics| metrics.hertz).ok();
        assert_eq!(
            ["", "10", "500 Hz", "9", "200001", "hz"].map(hertz),
            [
                Some(None),
                Some(Some(10)),
                Some(Some(500)),
                None,
                None,
                None
            ]
        );
    }
}
