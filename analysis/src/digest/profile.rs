//! Sums where a worker's time went in each of its rounds.

use super::cuts::{self, Cut};
use super::model::{PartKind, Profile, RangeTime, Round, Text, Timeline};
use super::names::{LabelId, Names};
use super::pace::PaceMeter;
use super::record::{intersection, length};
use super::role::Role;
use super::stacks::{Path, Paths, ROOT};
use foldhash::HashMap;
use std::ops::Range;

/// A worker has at most this many rounds. With more iterations, each round holds several.
pub const MAX_ROUNDS: usize = 1024;
/// A profile lists this many parts of each kind, for one round and for the whole run.
const PARTS_OF_A_ROUND: usize = 5;
const PARTS_OF_A_RUN: usize = 50;

/// Sums time by a small number, and remembers the order in which the numbers came.
#[derive(Default)]
pub struct Times {
    places: HashMap<u32, usize>,
    pub entries: Vec<(u32, i64)>,
    last: usize,
}

impl Times {
    #[inline]
    pub fn add(&mut self, key: u32, ns: i64) {
        if self
            .entries
            .get(self.last)
            .is_none_or(|(last, _)| *last != key)
        {
            self.last = *self.places.entry(key).or_insert(self.entries.len());
            if self.last == self.entries.len() {
                self.entries.push((key, 0));
            }
        }
        let sum = &mut self.entries[self.last].1;
        *sum = sum.saturating_add(ns);
    }

    fn clear(&mut self) {
        self.places.clear();
        self.entries.clear();
    }

    /// Takes the keys for paths, and gives the time of each to all of its ranges. The `name` of a
    /// result is a label. Its last value is its exact total.
    pub fn by_range(&self, paths: &Paths) -> Vec<(RangeTime, i64)> {
        let (mut ranges, mut places) = (Vec::<(RangeTime, i64)>::new(), HashMap::default());
        for (order, (path, ns)) in self.entries.iter().enumerate() {
            for (level, node) in paths.outwards(*path).enumerate() {
                let place = *places.entry(node.label).or_insert(ranges.len());
                if place == ranges.len() {
                    ranges.push((
                        RangeTime {
                            name: node.label,
                            depth: 0,
                            order: u16::MAX,
                            own_ns: 0.0,
                            total_ns: 0.0,
                        },
                        0,
                    ));
                }
                let (range, total) = &mut ranges[place];
                *total = total.saturating_add(*ns);
                (range.total_ns, range.depth) = (*total as f32, range.depth.max(node.depth));
                if level == 0 {
                    range.own_ns += *ns as f32;
                    range.order = range.order.min(u16::try_from(order).unwrap_or(u16::MAX));
                }
            }
        }
        ranges
    }
}

/// What a worker does at one moment.
#[derive(Clone, Copy)]
pub enum Activity {
    /// A kernel or a copy runs, which was launched on this path.
    Gpu(LabelId, Path),
    Waiting(LabelId),
    Host(Path),
}

#[derive(Default)]
struct Tally {
    count: u32,
    by_path: Times,
    operations: Times,
    waits: Times,
}

/// Numbers the labels that a worker's profiles use.
#[derive(Default)]
struct UsedNames {
    indexes: HashMap<LabelId, u32>,
    texts: Vec<Text>,
}

impl UsedNames {
    fn index(&mut self, label: LabelId, names: &Names) -> u32 {
        *self.indexes.entry(label).or_insert_with(|| {
            self.texts.push(names.label(label).text.clone());
            self.texts.len() as u32 - 1
        })
    }
}

impl Tally {
    #[inline]
    fn add(&mut self, ns: i64, activity: Activity) {
        let path = match activity {
            Activity::Waiting(label) => return self.waits.add(label, ns),
            Activity::Host(path) => path,
            Activity::Gpu(label, path) => {
                self.operations.add(label, ns);
                path
            }
        };
        if path != ROOT {
            self.by_path.add(path, ns);
        }
    }

    fn wait(&self) -> i64 {
        self.waits.entries.iter().map(|(_, ns)| ns).sum()
    }
    fn profile(&self, limit: usize, paths: &Paths, names: &Names, used: &mut UsedNames) -> Profile {
        let mut ranges = Vec::from_iter(
            self.by_path
                .by_range(paths)
                .into_iter()
                .map(|(range, _)| range),
        );
        // It keeps the largest by their own time, and the largest of the rest by their whole time.
        ranges.sort_by(|a, b| b.own_ns.total_cmp(&a.own_ns));
        let rest = limit.min(ranges.len());
        ranges[rest..].sort_by(|a, b| b.total_ns.total_cmp(&a.total_ns));
        let ranges = ranges
            .iter()
            .take(2 * limit)
            .map(|range| RangeTime {
                name: used.index(range.name, names),
                ..*range
            })
            .collect();
        let mut largest = |times: &Times| {
            let mut entries = times.entries.clone();
            entries.sort_by_key(|(_, ns)| -ns);
            Vec::from_iter(
                entries
                    .iter()
                    .take(limit)
                    .map(|(label, ns)| (used.index(*label, names), *ns as f32)),
            )
        };
        let kernels = self
            .operations
            .entries
            .iter()
            .filter(|(label, _)| names.label(*label).role != Role::Copy);
        Profile {
            count: self.count,
            compute_ns: kernels.map(|(_, ns)| *ns).sum::<i64>() as f32,
            ranges,
            operations: largest(&self.operations),
            waits: largest(&self.waits),
        }
    }

    /// Lists all parts of a round of this length.
    fn all_parts(
        &self,
        length: i64,
        paths: &Paths,
        names: &Names,
    ) -> impl Iterator<Item = (PartKind, Option<LabelId>, f64)> {
        let ranges = self.by_path.by_range(paths).into_iter();
        let ranges =
            ranges.map(|(range, _)| (PartKind::Range, Some(range.name), range.own_ns.into()));
        let operations = self.operations.entries.iter().map(|(label, ns)| {
            let is_copy = names.label(*label).role == Role::Copy;
            (
                if is_copy {
                    PartKind::Copy
                } else {
                    PartKind::Kernel
                },
                Some(*label),
                *ns as f64,
            )
        });
        let on_gpus: i64 = self.operations.entries.iter().map(|(_, ns)| ns).sum();
        let idle = (on_gpus > 0).then(|| {
            (
                PartKind::Idle,
                None,
                (length - self.wait() - on_gpus) as f64,
            )
        });
        let waiting = (PartKind::Waiting, None, self.wait() as f64);
        ranges.chain(operations).chain([waiting]).chain(idle)
    }

    fn parts(&mut self) -> [&mut Times; 3] {
        [&mut self.by_path, &mut self.operations, &mut self.waits]
    }
}

/// Fills the rounds of one worker, as time goes by.
pub struct Rounds {
    start: i64,
    cuts: Vec<Cut>,
    whole: Range<i64>,
    stride: usize,
    finished: Vec<Round>,
    current: Tally,
    steady: Tally,
    outside: Tally,
    used: UsedNames,
    /// This is `None` unless the rounds are iterations.
    pace: Option<PaceMeter>,
}

impl Rounds {
    pub fn new(start: i64, cuts: Vec<Cut>, whole: Range<i64>, pace: Option<PaceMeter>) -> Rounds {
        Rounds {
            pace,
            whole,
            outside: Tally::default(),
            start,
            stride: cuts.len().div_ceil(MAX_ROUNDS).next_power_of_two(),
            cuts,
            finished: Vec::new(),
            current: Tally::default(),
            steady: Tally::default(),
            used: UsedNames::default(),
        }
    }

    fn current_cuts(&self) -> &[Cut] {
        let first = (self.finished.len() * self.stride).min(self.cuts.len());
        &self.cuts[first..(first + self.stride).min(self.cuts.len())]
    }

    /// Lists the times at which a round, or the whole work, may start or end next.
    #[inline]
    pub fn edges(&self) -> [i64; 4] {
        let end = self.current_cuts().last().map_or(self.start, |cut| cut.end);
        [self.start, end, self.whole.start, self.whole.end]
    }

    /// Adds time that starts at `now`, and passes no edge.
    #[inline]
    pub fn add(&mut self, now: i64, ns: i64, activity: Activity) {
        if now >= self.start && !self.current_cuts().is_empty() {
            self.current.add(ns, activity);
        } else if self.whole.contains(&now) {
            self.outside.add(ns, activity);
        }
    }

    /// Finishes the rounds that have ended by `now`.
    #[inline]
    pub fn advance(&mut self, now: i64, paths: &Paths, names: &Names) {
        while self
            .current_cuts()
            .last()
            .is_some_and(|last| last.end <= now)
        {
            self.finish_round(paths, names);
        }
    }

    fn finish_round(&mut self, paths: &Paths, names: &Names) {
        let before = (self.finished.len() * self.stride).checked_sub(1);
        let (cuts, start) = (
            self.current_cuts(),
            before.map_or(self.start, |index| self.cuts[index].end),
        );
        let lengths = cuts
            .iter()
            .map(|cut| cut.number)
            .zip(cuts::lengths(start, cuts));
        let (number, longest) = (
            cuts[0].number,
            lengths
                .max_by_key(|(_, length)| *length)
                .unwrap_or_default(),
        );
        let length = cuts[cuts.len() - 1].end - start;
        self.current.count = cuts.len() as u32;
        let is_steady = !self.finished.is_empty() || self.cuts.len() < 4;
        self.finished.push(Round {
            number,
            longest,
            length,
            wait: self.current.wait(),
            profile: self
                .current
                .profile(PARTS_OF_A_ROUND, paths, names, &mut self.used),
        });
        if let Some((pace, round)) = self.pace.as_mut().zip(self.finished.last()) {
            pace.add(round, self.current.all_parts(length, paths, names));
        }
        self.steady.count += if is_steady { self.current.count } else { 0 };
        for (part, whole) in self.current.parts().into_iter().zip(self.steady.parts()) {
            for (key, ns) in part.entries.iter().filter(|_| is_steady) {
                whole.add(*key, *ns);
            }
            part.clear();
        }
    }

    /// Returns a timeline with the rounds and their profiles.
    pub fn finish(mut self, paths: &Paths, names: &Names) -> Timeline {
        let in_rounds = self.start..self.cuts.last().map_or(self.start, |cut| cut.end);
        let outside = (!self.whole.is_empty()).then(|| Round {
            length: length(&self.whole) - length(&intersection(&self.whole, &in_rounds)),
            wait: self.outside.wait(),
            profile: self
                .outside
                .profile(PARTS_OF_A_ROUND, paths, names, &mut self.used),
            ..Round::default()
        });
        Timeline {
            start: self.start,
            stride: self.stride as u32,
            rounds: self.finished,
            outside,
            steady: self
                .steady
                .profile(PARTS_OF_A_RUN, paths, names, &mut self.used),
            paces: Vec::from_iter(self.pace.and_then(|pace| pace.finish(names))),
            names: self.used.texts,
            ..Timeline::default()
        }
    }
}
