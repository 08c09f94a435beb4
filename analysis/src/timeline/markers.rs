//! Marks the findings and the notes on a timeline.

use super::outline::Outline;
use super::sequence::{Label, Sequence, Track};
use super::tracks::RankTracks;
use crate::findings::{Finding, FindingKind};
use crate::summary::Summary;
use std::io::{self, Write};
use std::ops::Range;

/// A capture that is on the timeline.
pub struct Shown<'a> {
    pub outline: &'a Outline,
    pub tracks: &'a RankTracks,
    pub origin: i64,
    /// The times on the timeline from its first slice to its last.
    pub extent: Range<i64>,
}

/// Each timeline starts with this track, by which it can be recognised.
pub const TRACK: &str = "Findings and notes of slurm-nsys";

/// Returns the time at which each of these iterations starts on a worker, if that is on the timeline.
fn starts_of(iterations: &[u32], pid: Option<u32>, windows: &[&Shown]) -> Vec<i64> {
    let (mut starts, mut next) = (Vec::new(), 0_u32);
    for window in windows {
        let workers = window
            .outline
            .workers
            .iter()
            .filter(|worker| worker.pid == pid);
        let rounds = Vec::from_iter(workers.flat_map(|worker| &worker.rounds));
        // As in the summary, a window's numbers go on from those of the window before it.
        let offset = rounds
            .first()
            .map_or(0, |(first, ..)| next.saturating_sub(*first));
        for (number, count, start) in rounds {
            let first = number.saturating_add(offset);
            next = first.saturating_add(*count);
            if iterations.iter().any(|own| (first..next).contains(own)) {
                starts.push(window.origin.saturating_add(*start));
            }
        }
    }
    starts
}

/// Returns where a finding is marked on a worker's time: at its iterations, or else at the end of a
/// hang or the start of the loop.
fn times_of(finding: &Finding, pid: Option<u32>, windows: &[&Shown]) -> Vec<i64> {
    let Some((first, last)) = windows.first().zip(windows.last()) else {
        return Vec::new();
    };
    let worker = first
        .outline
        .workers
        .iter()
        .find(|worker| worker.pid == pid);
    let start = worker
        .and_then(|worker| worker.rounds.first())
        .map_or(0, |(.., start)| *start);
    let times = match &finding.iterations {
        _ if finding.kind == FindingKind::Stuck => vec![last.extent.end],
        Some(iterations) => starts_of(iterations, pid, windows),
        None => vec![first.origin.saturating_add(start)],
    };
    let extent = first.extent.start..=last.extent.end;
    let inside = Vec::from_iter(times.into_iter().filter(|time| extent.contains(time)));
    if inside.is_empty() {
        vec![first.extent.start]
    } else {
        inside
    }
}

pub fn write(
    out: &mut Sequence<impl Write>,
    summary: &Summary,
    shown: &[Shown],
    notes: &[String],
) -> io::Result<()> {
    let top = out.track(Track {
        name: TRACK,
        ..Track::default()
    })?;
    let start = shown.iter().map(|own| own.extent.start).min().unwrap_or(0);
    let windows_of = |index: &usize| {
        let worker = &summary.workers[*index];
        let has_it = |own: &&Shown| {
            own.outline.rank_index == worker.rank_index && own.tracks.has_worker(worker.pid)
        };
        let mut windows = Vec::from_iter(shown.iter().filter(has_it));
        windows.sort_by_key(|own| own.outline.occasion);
        (!windows.is_empty()).then_some((worker.pid, windows))
    };
    for finding in &summary.findings {
        let label = Label {
            category: "finding",
            name: &finding.text,
        };
        let blamed = Vec::from_iter(finding.worker_indexes.iter().filter_map(windows_of));
        for (pid, windows) in &blamed {
            let track = windows[0].tracks.markers(out, *pid)?;
            for time in times_of(finding, *pid, windows) {
                out.instant(track, time, label)?;
            }
        }
        // A finding that blames nobody who is shown goes by the times of any worker.
        let witness = blamed
            .into_iter()
            .next()
            .or_else(|| (0..summary.workers.len()).find_map(|index| windows_of(&index)));
        for time in witness.map_or(vec![start], |(pid, windows)| {
            times_of(finding, pid, &windows)
        }) {
            out.instant(top, time, label)?;
        }
    }
    let runs = summary.runs.iter().map(|run| run.describe(usize::MAX));
    for name in runs.chain(notes.iter().cloned()) {
        out.instant(
            top,
            start,
            Label {
                category: "note",
                name: &name,
            },
        )?;
    }
    Ok(())
}
