//! What a timeline keeps of each digest, to plan what it draws and where.

use super::drawing::category;
use crate::digest::Digest;
use crate::digest::model::{Meetings, Rows, Worker};
use crate::summary::Reading;

pub struct Outline {
    pub rank_index: usize,
    /// Captures of one run and one window were made at the same time.
    pub occasion: (usize, u32),
    pub reading: Reading,
    pub node: Option<String>,
    pub start_utc_ns: Option<i64>,
    pub has_metrics: bool,
    pub auxiliary_slices: u64,
    pub workers: Vec<WorkerOutline>,
}

pub struct WorkerOutline {
    pub pid: Option<u32>,
    pub slices: u64,
    /// The number of each round's first iteration, their count, and the time at which it starts.
    pub rounds: Vec<(u32, u32, i64)>,
    pub meetings: Vec<Meetings>,
}

fn slices(rows: &Rows) -> u64 {
    let shown = rows.iter().filter(|(table, ..)| category(*table).is_some());
    shown.map(|(.., sums)| sums.stat.count).sum()
}

impl WorkerOutline {
    fn of(worker: &Worker) -> WorkerOutline {
        let rounds = worker
            .timeline
            .rounds
            .iter()
            .scan(worker.timeline.start, |start, round| {
                let own = std::mem::replace(start, start.saturating_add(round.length));
                Some((round.number, round.profile.count, own))
            });
        WorkerOutline {
            pid: worker.pid,
            slices: slices(&worker.rows),
            rounds: rounds.collect(),
            meetings: worker.meetings.clone(),
        }
    }
}

impl Outline {
    pub fn of(rank_index: usize, run: usize, reading: &Reading, digest: &Digest) -> Outline {
        Outline {
            rank_index,
            occasion: (run, reading.capture.window),
            reading: reading.clone(),
            node: digest.node.clone(),
            start_utc_ns: digest.start_utc_ns,
            has_metrics: digest.has_gpu_metrics,
            auxiliary_slices: slices(&digest.auxiliaries),
            workers: digest.workers.iter().map(WorkerOutline::of).collect(),
        }
    }

    /// Takes the counts from a digest of a narrower scope.
    pub fn recount(&mut self, digest: &Digest) {
        self.auxiliary_slices = slices(&digest.auxiliaries);
        for (own, worker) in self.workers.iter_mut().zip(&digest.workers) {
            own.slices = slices(&worker.rows);
        }
    }
}
