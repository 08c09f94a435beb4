//! Picks the GPU metrics that say most, and words their values.

use crate::summary::Summary;
use std::collections::BTreeMap;

/// The names differ between chips and releases of nsys. Each of these is how some of them start.
const TELLING: [&str; 9] = [
    "SMs Active",
    "SM Active",
    "SM Issue",
    "Tensor Active",
    "DRAM",
    "GPC Clock",
    "NVLink RX Responses User",
    "NVLink TX Requests User",
    "PCIe",
];
const MAX_SHOWN: usize = 10;

/// Formats a value. nsys gives clocks in Hz, whatever their names say, and most else in percent.
pub fn value(name: &str, value: f64) -> String {
    match name.split_once('[') {
        _ if name.contains("Clock") && value > 1e6 => format!("{:.2} GHz", value / 1e9),
        Some((_, unit)) if !unit.contains('%') => {
            format!("{value:.0} {}", unit.trim_end_matches(']'))
        }
        _ => format!("{value:.0}%"),
    }
}

/// Words each telling metric with the range of its means over the GPUs, as in `SM Issue 40% to
/// 42%`.
pub fn telling(summary: &Summary) -> Vec<String> {
    let mut ranges = BTreeMap::<(usize, &str), (f64, f64)>::new();
    for metric in summary.gpu_metrics.iter().map(|own| &own.metric) {
        let order = TELLING
            .iter()
            .position(|start| metric.name.starts_with(start));
        let (min, max) = ranges
            .entry((order.unwrap_or(TELLING.len()), &metric.name))
            .or_insert((metric.mean, metric.mean));
        (*min, *max) = (min.min(metric.mean), max.max(metric.mean));
    }
    let is_any_telling = ranges.keys().any(|(order, _)| *order < TELLING.len());
    let shown = ranges
        .into_iter()
        .filter(|((order, _), _)| *order < TELLING.len() || !is_any_telling);
    let words = |((_, name), (min, max)): ((usize, &str), (f64, f64))| {
        let (title, [min, max]) = (
            name.split(" [").next().unwrap_or(name),
            [min, max].map(|own| value(name, own)),
        );
        if min == max {
            format!("{title} {max}")
        } else {
            format!("{title} {min} to {max}")
        }
    };
    shown.take(MAX_SHOWN).map(words).collect()
}
