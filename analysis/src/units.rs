//! Formats times, sizes and counts for people to read.

use crate::digest::Unit;

/// Formats a value with three digits, in the largest unit in which it is at least 1.
fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut at = 0;
    while value.abs() >= 999.5 && at + 1 < units.len() {
        (value, at) = (value / 1000.0, at + 1);
    }
    let decimals = if at == 0 {
        0
    } else {
        usize::from(value.abs() < 99.95) + usize::from(value.abs() < 9.995)
    };
    format!("{value:.decimals$} {}", units[at])
}

pub fn time(ns: f64) -> String {
    if ns == 0.0 {
        "0".into()
    } else {
        scaled(ns, &["ns", "us", "ms", "s"])
    }
}

pub fn bytes(count: f64) -> String {
    scaled(count, &["B", "kB", "MB", "GB", "TB", "PB"])
}

pub fn amount(value: f64, unit: Unit) -> String {
    match unit {
        Unit::Ns => time(value),
        Unit::Samples if value.fract() != 0.0 && value < 100.0 => format!("{value:.1}"),
        Unit::Samples => format!("{value:.0}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_never_adds_a_digit() {
        let texts = [999.0, 999.6, 9_996.0, 99_960.0, 1.234e9, 7.2e12, -1500.0].map(time);
        assert_eq!(
            texts,
            [
                "999 ns", "1.00 us", "10.0 us", "100 us", "1.23 s", "7200 s", "-1.50 us"
            ]
        );
    }
}
