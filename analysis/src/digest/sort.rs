//! Puts records in the order of their starts, which nsys does not promise.
//!
//! There can be more records than fit in memory, so they go through an external merge sort.

use super::record::Record;
use bytemuck::Zeroable;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// This many records are sorted in memory at once, and form one run.
const RUN: usize = if cfg!(test) { 1024 } else { 128 << 10 };
/// This many records of a run are read back from the file at once.
const BLOCK: usize = 512;

/// Of two records that start together, the longer one encloses the other and comes first.
fn key(record: &Record) -> (i64, i64) {
    (record.start, -record.end)
}

/// Collects records in any order. Each full run of them is sorted, and moved to a temporary file.
#[derive(Default)]
pub struct Sorter {
    last_run: Vec<Record>,
    file: Option<File>,
    runs_in_file: usize,
}

impl Sorter {
    #[inline]
    pub fn add(&mut self, record: Record) -> io::Result<()> {
        self.last_run.push(record);
        if self.last_run.len() < RUN {
            return Ok(());
        }
        let new = || tempfile::tempfile().or_else(|_| tempfile::tempfile_in("/tmp"));
        let file = self.file.take().map_or_else(new, Ok)?;
        // The stable sort is the faster on records that are nearly in order.
        self.last_run.sort_by_key(key);
        self.file
            .insert(file)
            .write_all(bytemuck::cast_slice(&self.last_run))?;
        self.last_run.clear();
        self.runs_in_file += 1;
        Ok(())
    }

    pub fn finish(mut self) -> Sorted {
        self.last_run.sort_by_key(key);
        Sorted(self)
    }
}

pub struct Sorted(Sorter);

/// A sorted run in the file that is being read.
struct Run {
    block: Vec<Record>,
    next: usize,
    /// The numbers of the run's blocks that have yet to be read.
    unread: Range<usize>,
}

impl Run {
    #[inline]
    fn next(&mut self, file: &File) -> io::Result<Option<Record>> {
        if self.next == BLOCK {
            let Some(number) = self.unread.next() else {
                return Ok(None);
            };
            let offset = number * size_of::<[Record; BLOCK]>();
            file.read_exact_at(bytemuck::cast_slice_mut(&mut self.block), offset as u64)?;
            self.next = 0;
        }
        self.next += 1;
        Ok(Some(self.block[self.next - 1]))
    }
}

impl Sorted {
    /// Visits all records in order. It can be called again.
    pub fn for_each(&self, mut visit: impl FnMut(&Record)) -> io::Result<()> {
        let Sorter {
            last_run,
            file,
            runs_in_file,
        } = &self.0;
        let mut runs = Vec::from_iter((0..*runs_in_file).map(|run| Run {
            block: vec![Record::zeroed(); BLOCK],
            next: BLOCK,
            unread: run * RUN / BLOCK..(run + 1) * RUN / BLOCK,
        }));
        let mut in_memory = last_run.iter().copied();
        let mut next = |run: usize| match runs.get_mut(run).zip(file.as_ref()) {
            Some((run, file)) => run.next(file),
            None => Ok(in_memory.next()),
        };
        let (mut heads, mut order) = (vec![Record::zeroed(); runs_in_file + 1], BinaryHeap::new());
        for (run, head) in heads.iter_mut().enumerate() {
            if let Some(first) = next(run)? {
                *head = first;
                order.push(Reverse((key(head), run)));
            }
        }
        while let Some(mut earliest) = order.peek_mut() {
            let Reverse((_, run)) = *earliest;
            visit(&heads[run]);
            match next(run)? {
                Some(record) => (heads[run], *earliest) = (record, Reverse((key(&record), run))),
                None => drop(PeekMut::pop(earliest)),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_in_order_however_many_runs_there_are() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [0, 1, RUN, 5 * RUN + 77] {
            let record = |bytes| Record {
                start: random.i64(0..900),
                end: random.i64(900..909),
                bytes,
                ..Record::zeroed()
            };
            let mut records = Vec::from_iter((0..count as i64).map(record));
            let mut sorter = Sorter::default();
            records
                .iter()
                .try_for_each(|record| sorter.add(*record))
                .unwrap();
            records.sort_by_key(key);
            let sorted = sorter.finish();
            for _ in 0..2 {
                let mut seen = Vec::new();
                sorted.for_each(|record| seen.push(*record)).unwrap();
                assert_eq!(seen, records);
            }
        }
    }
}
