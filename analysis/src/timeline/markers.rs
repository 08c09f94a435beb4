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
    /// Neither the scope nor the limit has cut off the capture's end.
    pub reaches_the_end: bool,
}

/// Each timeline starts with this track, by which it can be recognised.
pub const TRACK: &str = "Findings and notes of slurm-nsys";

/// Returns the times at which a finding is marked in one capture of a worker: at its iterations, at
/// the end of a hang, or else at the start of the loop. Only what is drawn is marked.
fn times_in(finding: &Finding, pid: Option<u32>, capture: &Shown) -> Vec<i64> {
    let (outline, Range { start, end }) = (capture.outline, capture.extent.clone());
    let workers = outline.workers.iter().filter(|worker| worker.pid == pid);
    let mut rounds = workers
        .flat_map(|worker| &worker.rounds)
        .map(|(number, count, time)| {
            let first = number.saturating_add(outline.reading.scope.offset);
            (
                first..first.saturating_add(*count),
                capture.origin.saturating_add(*time),
            )
        });
    match &finding.iterations {
        _ if finding.kind == FindingKind::Stuck => {
            Vec::from_iter(capture.reaches_the_end.then_some(end))
        }
        Some(iterations) => {
            let named =
                rounds.filter(|(numbers, _)| iterations.iter().any(|own| numbers.contains(own)));
            named
                .map(|(_, time)| time)
                .filter(|time| (start..end).contains(time))
                .collect()
        }
        None => vec![
            rounds
                .next()
                .map_or(start, |(_, time)| time.clamp(start, end)),
        ],
    }
}

fn times_of(finding: &Finding, pid: Option<u32>, windows: &[&Shown]) -> Vec<i64> {
    let skipped = if finding.kind == FindingKind::Stuck {
        windows.len() - 1
    } else {
        0
    };
    windows[skipped..]
        .iter()
        .flat_map(|capture| times_in(finding, pid, capture))
        .collect()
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
        let times = witness.map_or(vec![start], |(pid, windows)| {
            times_of(finding, pid, &windows)
        });
        if times.is_empty() {
            let name = &format!("Outside this span: {}", finding.text);
            out.instant(
                top,
                start,
                Label {
                    category: "note",
                    name,
                },
            )?;
        }
        for time in times {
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
