//! The options that choose a part of a run.

use clap::error::ErrorKind;
use slurm_nsys_analysis::digest::Scope;
use std::ops::RangeInclusive;

/// The units of a time in nanoseconds. `ms` comes before `s`, with which it ends.
const UNITS: [(&str, f64); 7] = [
    ("ns", 1.0),
    ("us", 1e3),
    ("ms", 1e6),
    ("s", 1e9),
    ("m", 60e9),
    ("h", 3600e9),
    ("", 1e9),
];

#[derive(clap::Args)]
pub struct ScopeArguments {
    /// The NVTX range that is one iteration, without its number [default: the repeated outer
    /// range]
    #[arg(long, value_name = "NAME")]
    iteration: Option<String>,
    /// Only these iterations, such as 7, 10-12 or 10-
    #[arg(long, value_name = "FIRST-LAST", value_parser = numbers)]
    iterations: Option<RangeInclusive<u32>>,
    /// Only what follows this time since the start of each capture, such as 2.5 or 300ms
    #[arg(long, value_name = "TIME", value_parser = time)]
    from: Option<i64>,
    /// Only what comes before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    to: Option<i64>,
}

fn numbers(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let last = if last.trim().is_empty() {
        Ok(u32::MAX)
    } else {
        last.trim().parse()
    };
    match (first.trim().parse(), last) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("write one number, or the first and the last as in 10-12"),
    }
}

fn time(text: &str) -> Result<i64, &'static str> {
    let with_unit = |(unit, scale): (&str, f64)| {
        Some(text.trim().strip_suffix(unit)?.trim().parse::<f64>().ok()? * scale)
    };
    let ns = UNITS
        .into_iter()
        .find_map(with_unit)
        .filter(|ns| ns.is_finite() && *ns >= 0.0);
    ns.map(|ns| ns.round() as i64)
        .ok_or("write seconds such as 2.5, or a time such as 300ms or 2m")
}

impl ScopeArguments {
    pub fn scope(&self) -> Result<Scope, clap::Error> {
        if self.to.is_some_and(|to| to <= self.from.unwrap_or(0)) {
            let message =
                "--to must be later than --from. It is the end of the span, not its length.\n";
            return Err(clap::Error::raw(ErrorKind::ValueValidation, message));
        }
        Ok(Scope {
            iteration: self.iteration.clone(),
            iterations: self.iterations.clone(),
            from: self.from,
            to: self.to,
            ..Scope::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_seconds_unless_they_have_a_unit() {
        let times = ["2.5", "300ms", " 1.5 s", "2m", "7us"].map(time);
        assert_eq!(
            times,
            [
                2_500_000_000,
                300_000_000,
                1_500_000_000,
                120_000_000_000,
                7000
            ]
            .map(Ok)
        );
        assert!(
            ["", "s", "-1", "inf", "nan", "1:30", "2d"]
                .iter()
                .all(|text| time(text).is_err())
        );
    }

    #[test]
    fn iterations_are_one_number_or_a_range_that_may_be_open() {
        assert_eq!(
            ["7", "10-12", "10-"].map(numbers),
            [7..=7, 10..=12, 10..=u32::MAX].map(Ok)
        );
        assert!(
            ["", "-3", "5-4", "1,2"]
                .iter()
                .all(|text| numbers(text).is_err())
        );
    }
}
