//! Plans a timeline: which workers fit, where their tracks go, and at which time each capture starts.

use super::drawing::Drawing;
use super::outline::Outline;
use super::tracks::RankTracks;
use super::{clocks, selection};
use crate::digest::Scope;
use crate::summary::Summary;
use crate::text::{count_of, shown_in_full};
use crate::units::time;
use slurm_nsys_protocol::text::clean;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// GPU metrics get one point for so many slices of the limit, on top of those.
const SLICES_FOR_A_POINT: u64 = 5;
const MAX_NAMES_CHARS: usize = 200;

pub struct Layout<'a> {
    summary: &'a Summary,
    /// The index of each worker in the summary, by the index of its rank and its pid.
    indexes: BTreeMap<(usize, Option<u32>), usize>,
    /// The workers that are shown.
    kept: BTreeSet<usize>,
    has_auxiliaries: bool,
    pub notes: Vec<String>,
}

impl<'a> Layout<'a> {
    pub fn new(summary: &'a Summary, kept: BTreeSet<usize>) -> Layout<'a> {
        let workers = summary.workers.iter().enumerate();
        Layout {
            summary,
            indexes: workers
                .map(|(index, worker)| ((worker.rank_index, worker.pid), index))
                .collect(),
            kept,
            has_auxiliaries: true,
            notes: Vec::new(),
        }
    }

    /// Lists the workers of a capture that are shown, by their indexes, with their numbers of slices.
    fn workers(&self, outline: &Outline) -> Vec<(usize, u64)> {
        let workers = outline.workers.iter();
        let known = workers.filter_map(|own| {
            Some((
                *self.indexes.get(&(outline.rank_index, own.pid))?,
                own.slices,
            ))
        });
        known
            .filter(|(index, _)| self.kept.contains(index))
            .collect()
    }

    pub fn shows(&self, outline: &Outline) -> bool {
        !self.workers(outline).is_empty()
    }

    /// A capture's other processes are shown only beside all of its workers.
    fn shows_all_of(&self, outline: &Outline) -> bool {
        self.has_auxiliaries
            && self.shows(outline)
            && self.workers(outline).len() == outline.workers.len()
    }

    fn slices_of(&self, outline: &Outline) -> u64 {
        let of_workers: u64 = self.workers(outline).iter().map(|(_, slices)| slices).sum();
        of_workers
            + if self.shows_all_of(outline) {
                outline.auxiliary_slices
            } else {
                0
            }
    }

    pub fn slices(&self, outlines: &[Outline]) -> u64 {
        outlines.iter().map(|outline| self.slices_of(outline)).sum()
    }

    /// Leaves out all but the workers that tell most, and says so.
    pub fn keep_the_telling(&mut self, outlines: &[Outline], limit: u64) {
        let (all, mut slices) = (self.slices(outlines), vec![0; self.summary.workers.len()]);
        for (index, count) in outlines.iter().flat_map(|outline| self.workers(outline)) {
            slices[index] += count;
        }
        (self.kept, self.has_auxiliaries) =
            (selection::telling(self.summary, &slices, limit), false);
        let names = Vec::from_iter(
            self.kept
                .iter()
                .map(|index| &*self.summary.workers[*index].name),
        );
        let others = slices.len() - self.kept.len();
        let mut left_out = Vec::from_iter((others > 0).then(|| count_of(others, "worker")));
        if outlines.iter().any(|outline| outline.auxiliary_slices > 0) {
            left_out.push("all auxiliary processes".into());
        }
        self.notes.extend((!left_out.is_empty()).then(|| {
            format!(
                "The run has {all} slices, and the limit is {limit}. Left out: {}. Kept, as \
                 named by a finding or as typical: {}. Choose others with --ranks or --pids, or \
                 less time with --iterations, --from and --to.",
                left_out.join(" and "),
                clean(&names.join(", "), MAX_NAMES_CHARS)
            )
        }));
    }

    /// Returns the work for each capture that is shown, with the capture's place among the outlines.
    pub fn drawings(
        &mut self,
        outlines: &[Outline],
        scope: &Scope,
        limit: u64,
        output: &Path,
    ) -> (Vec<usize>, Vec<Drawing>) {
        let rank_of = |outline: &Outline| &self.summary.ranks[outline.rank_index];
        let node = |outline: &Outline| {
            let rank = rank_of(outline);
            let known = rank.node.clone().or(outline.node.clone());
            known.unwrap_or_else(|| format!("node of {}", rank.label))
        };
        let nodes = Vec::from_iter(outlines.iter().map(node));
        let shown = Vec::from_iter(outlines.iter().map(|outline| self.shows(outline)));
        let clocks = clocks::align(outlines, &nodes, &shown);
        let places = Vec::from_iter((0..outlines.len()).filter(|place| shown[*place]));
        let with_metrics = places
            .iter()
            .filter(|place| outlines[**place].has_metrics)
            .count();
        let all = self.slices(outlines);
        let drawing = |place: &usize| {
            let outline = &outlines[*place];
            let workers = self
                .workers(outline)
                .into_iter()
                .map(|(index, _)| &self.summary.workers[index]);
            let share =
                u128::from(self.slices_of(outline)) * u128::from(limit) / u128::from(all.max(1));
            Drawing {
                output: shown_in_full(output),
                capture: outline.reading.capture.clone(),
                scope: narrowed(outline, scope),
                sequence: *place as u32 + 2,
                origin: clocks.origins[*place],
                tracks: RankTracks {
                    node: nodes[*place].clone(),
                    rank_index: outline.rank_index,
                    rank_name: self.summary.who(&[outline.rank_index]),
                    workers: workers
                        .map(|worker| (worker.pid, worker.name.clone()))
                        .collect(),
                },
                has_auxiliaries: self.shows_all_of(outline),
                max_slices: if all > limit {
                    (share as u64).max(1)
                } else {
                    limit
                },
                max_points: limit / SLICES_FOR_A_POINT / with_metrics.max(1) as u64,
            }
        };
        let drawings = Vec::from_iter(places.iter().map(drawing));
        self.notes.extend(clocks.notes);
        self.notes.extend(note_on_times(&drawings, scope));
        (places, drawings)
    }
}

/// Warns if the span that `--from` and `--to` cut from each capture is visibly another time for each.
fn note_on_times(drawings: &[Drawing], scope: &Scope) -> Option<String> {
    let firsts = drawings
        .iter()
        .filter(|own| own.capture.window == 0)
        .map(|own| own.origin);
    let apart = firsts.clone().max()?.abs_diff(firsts.min()?);
    (apart > scope.to?.abs_diff(scope.from.unwrap_or(0)) / 10).then(|| {
        format!(
            "--from and --to count from each capture's start, and those are up to {} apart. \
             Widen the span by that, or use --iterations.",
            time(apart as f64)
        )
    })
}

/// Returns the user's scope, with the iteration and the window by which the capture was read.
pub fn narrowed(outline: &Outline, scope: &Scope) -> Scope {
    let read = &outline.reading.scope;
    Scope {
        iteration: read.iteration.clone(),
        window: read.window,
        offset: read.offset,
        ..scope.clone()
    }
}
