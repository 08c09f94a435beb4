//! Measures how long GPUs worked. Work that overlaps on several streams counts once.
//!
//! That needs the spans of work in the order of their starts. There can be more of them than fit in
//! memory, so they go through an external merge sort.

use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;

/// This many spans are sorted in memory at once, and form one run.
const RUN: usize = if cfg!(test) { 512 } else { 128 << 10 };
/// This many spans of a run are read back from the file at once.
const BLOCK: usize = 256;
const MAX_DEVICES: usize = 1024;

/// How long GPUs worked, in nanoseconds.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Busy {
    /// The time during which at least one GPU worked.
    pub any: i64,
    pub by_device: BTreeMap<i64, i64>,
}

/// The start, the end and the device of one piece of work.
pub type Span = [i64; 3];

/// Measures the union of spans that arrive in the order of their starts.
struct Union {
    length: i64,
    until: i64,
}

impl Union {
    const EMPTY: Union = Union {
        length: 0,
        until: i64::MIN,
    };

    fn add(&mut self, [start, end, _]: Span) {
        self.length = self
            .length
            .saturating_add(end.saturating_sub(start.max(self.until)).max(0));
        self.until = self.until.max(end);
    }
}

/// Collects spans in any order. Each full run of them is sorted, and moved to a temporary file.
#[derive(Default)]
pub struct Spans {
    last_run: Vec<Span>,
    file: Option<File>,
    runs_in_file: usize,
}

/// A sorted run that is being read.
struct Run {
    buffered: std::vec::IntoIter<Span>,
    /// The numbers of the run's blocks that have yet to be read from the file.
    blocks: std::ops::Range<usize>,
}

impl Run {
    fn next(&mut self, file: Option<&File>) -> io::Result<Option<Span>> {
        if let Some((file, block)) = file
            .filter(|_| self.buffered.len() == 0)
            .and_then(|file| Some((file, self.blocks.next()?)))
        {
            let mut bytes = [0; BLOCK * size_of::<Span>()];
            file.read_exact_at(&mut bytes, (block * size_of::<[Span; BLOCK]>()) as u64)?;
            let spans = bytes.as_chunks::<8>().0.as_chunks::<3>().0.iter();
            self.buffered =
                Vec::from_iter(spans.map(|span| span.map(i64::from_ne_bytes))).into_iter();
        }
        Ok(self.buffered.next())
    }
}

impl Spans {
    pub fn add(&mut self, span: Span) -> io::Result<()> {
        self.last_run.push(span);
        if self.last_run.len() < RUN {
            return Ok(());
        }
        let new = || tempfile::tempfile().or_else(|_| tempfile::tempfile_in("/tmp"));
        let file = self.file.take().map_or_else(new, Ok)?;
        let mut out = BufWriter::with_capacity(1 << 16, &*self.file.insert(file));
        // The stable sort is the faster on spans that are nearly in order.
        self.last_run.sort_by_key(|[start, ..]| *start);
        self.last_run
            .drain(..)
            .flatten()
            .try_for_each(|number| out.write_all(&number.to_ne_bytes()))?;
        self.runs_in_file += 1;
        out.flush()
    }

    /// Merges the runs and returns the busy times, or `None` if there were no spans.
    pub fn busy(mut self) -> io::Result<Option<Busy>> {
        self.last_run.sort_by_key(|[start, ..]| *start);
        let stored = |run| Run {
            buffered: Vec::new().into_iter(),
            blocks: run * RUN / BLOCK..(run + 1) * RUN / BLOCK,
        };
        let last = Run {
            buffered: self.last_run.into_iter(),
            blocks: 0..0,
        };
        let mut runs: Vec<Run> = (0..self.runs_in_file).map(stored).chain([last]).collect();
        let (file, mut heads) = (self.file.as_ref(), BinaryHeap::new());
        for (index, run) in runs.iter_mut().enumerate() {
            heads.extend(run.next(file)?.map(|span| Reverse((span, index))));
        }
        let (mut any, mut devices) = (Union::EMPTY, BTreeMap::new());
        while let Some(Reverse((span @ [.., device], index))) = heads.pop() {
            any.add(span);
            if devices.len() < MAX_DEVICES || devices.contains_key(&device) {
                devices.entry(device).or_insert(Union::EMPTY).add(span);
            }
            heads.extend(runs[index].next(file)?.map(|span| Reverse((span, index))));
        }
        let by_device: BTreeMap<i64, i64> = devices
            .into_iter()
            .map(|(id, union)| (id, union.length))
            .collect();
        Ok((!by_device.is_empty()).then_some(Busy {
            any: any.length,
            by_device,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_time_is_that_of_marking_each_moment_however_many_runs_there_are() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [1, RUN, 5 * RUN + 77] {
            let (mut spans, mut moments) = (Spans::default(), vec![[false; 2]; 40_000]);
            for number in 0..count {
                let (start, length, device) =
                    (random.usize(..39_000), random.usize(1..20), number % 2);
                for moment in &mut moments[start..start + length] {
                    moment[device] = true;
                }
                spans
                    .add([start, start + length, device].map(|value| value as i64))
                    .unwrap();
            }
            let marked = |is_busy: &dyn Fn(&[bool; 2]) -> bool| {
                moments.iter().filter(|own| is_busy(own)).count() as i64
            };
            let by_device = (0..count.min(2))
                .map(|id| (id as i64, marked(&|moment| moment[id])))
                .collect();
            assert_eq!(
                spans.busy().unwrap(),
                Some(Busy {
                    any: marked(&|moment| moment[0] || moment[1]),
                    by_device
                })
            );
        }
    }
}
