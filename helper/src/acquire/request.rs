//! Reads the two options that can call for privilege.
//!
//! The values are the user's text, so root parses as little of them as it can. It does not matter
//! here whether the other options are valid: the user could as well have given valid ones.

use slurm_nsys_protocol::options::{MAX_VALUE, Opt, RawOptions};
use slurm_nsys_protocol::sample::Sample;

#[derive(Debug, PartialEq)]
pub struct Request {
    pub sample: Sample,
    /// Whether `--nsys-sample` was given, rather than left to its default.
    pub names_sample: bool,
    /// Whether `--nsys-gpu-metrics` was given, with any value.
    pub gpu_metrics: bool,
}

impl Request {
    /// Returns `None` if `--nsys-sample` is invalid. A step that is not profiled has no record, and
    /// never gets this far.
    pub fn parse(options: &RawOptions) -> Option<Request> {
        let sample = match options.get(Opt::Sample) {
            None => Sample::default(),
            // The record holds only the start of such a value.
            Some(value) if value.len() > MAX_VALUE => return None,
            Some(value) => str::from_utf8(value).ok()?.parse().ok()?,
        };
        Some(Request {
            sample,
            names_sample: options.has(Opt::Sample),
            gpu_metrics: options.has(Opt::GpuMetrics),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(given: &[(Opt, &[u8])]) -> Option<Request> {
        let mut options = RawOptions::new();
        for (opt, value) in given {
            options.set(*opt, value);
        }
        Request::parse(&options)
    }

    #[test]
    fn an_invalid_option_that_needs_no_privilege_is_ignored() {
        let invalid: [(Opt, &[u8]); 4] = [
            (Opt::Nsys, b"cdua"),
            (Opt::Ranks, b"7-4"),
            (Opt::Args, b"'open"),
            (Opt::Output, b"\xff"),
        ];
        let expected = Some(Request {
            sample: Sample::Kernel,
            names_sample: true,
            gpu_metrics: false,
        });
        for option in invalid {
            assert_eq!(
                parse(&[option, (Opt::Sample, b"kernel")]),
                expected,
                "{option:?}"
            );
        }
    }

    #[test]
    fn gpu_metrics_count_whatever_their_frequency() {
        let expected = Some(Request {
            sample: Sample::User,
            names_sample: false,
            gpu_metrics: true,
        });
        assert_eq!(parse(&[(Opt::GpuMetrics, b"")]), expected);
        assert_eq!(parse(&[(Opt::GpuMetrics, b"fast")]), expected);
    }

    #[test]
    fn an_invalid_sample_scope_is_refused() {
        let truncated = format!("system{}x", " ".repeat(MAX_VALUE));
        for value in [&b""[..], b"everything", b"\xff", truncated.as_bytes()] {
            assert_eq!(parse(&[(Opt::Sample, value)]), None);
        }
    }
}
