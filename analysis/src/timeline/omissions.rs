//! Says what is not on a timeline, and why.

use super::drawing::Drawn;
use super::lanes;
use crate::summary::Summary;
use crate::units::time;
use slurm_nsys_protocol::text::clean;
use std::collections::{BTreeMap, BTreeSet};

const MAX_PROBLEMS: usize = 6;

/// Says which reports are not on the timeline, and why.
pub fn of_reports(summary: &Summary, failures: Vec<String>) -> Vec<String> {
    let ranks = summary
        .ranks
        .iter()
        .enumerate()
        .filter(|(_, rank)| rank.state.is_lost());
    let listed = ranks.map(|(index, rank)| {
        format!(
            "{}: {}",
            summary.who(&[index]),
            rank.reason.as_deref().unwrap_or("")
        )
    });
    let absent = summary.absent.iter().filter(|own| own.state.is_lost());
    let absent = absent.map(|own| {
        format!(
            "{}: {}",
            crate::text::ranks(&own.ranks, own.count as usize),
            own.reason
        )
    });
    let all = Vec::from_iter(failures.into_iter().chain(listed).chain(absent));
    let mut notes = Vec::from_iter(
        all.iter()
            .take(MAX_PROBLEMS)
            .map(|text| format!("Missing, {}", clean(text, 1000))),
    );
    notes.extend(
        (all.len() > MAX_PROBLEMS)
            .then(|| format!("{} more are missing.", all.len() - MAX_PROBLEMS)),
    );
    notes
}

/// Says what the drawings have had to leave out.
pub fn of_drawings(drawn: &BTreeMap<usize, Drawn>, limit: u64) -> Vec<String> {
    let cut = drawn.values().filter_map(|own| own.cut_at).min().map(|at| {
        format!(
            "To stay within {limit} slices, events are left out from {} after a capture's start. \
             Choose the span with --iterations, --from and --to, or raise --max-slices.",
            time(at as f64)
        )
    });
    let crowded: u64 = drawn.values().map(|own| own.crowded_out).sum();
    let crowded = (crowded > 0).then(|| {
        format!(
            "{crowded} slices are left out, as more than {} overlap on one thread or stream.",
            lanes::MAX_LANES
        )
    });
    let averaged = drawn.values().filter_map(|own| own.point_ns).max();
    let averaged =
        averaged.map(|ns| format!("GPU metrics are means over up to {}.", time(ns as f64)));
    let caveats = BTreeSet::from_iter(drawn.values().flat_map(|own| &own.caveats));
    let caveats = caveats
        .into_iter()
        .take(MAX_PROBLEMS)
        .map(|text| format!("Warning: {}", clean(text, 1000)));
    [cut, crowded, averaged]
        .into_iter()
        .flatten()
        .chain(caveats)
        .collect()
}
