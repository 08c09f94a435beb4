//! Numbers the iterations of a rank's windows through, as the findings do.
//!
//! Unless their names number them, each window counts its iterations from 0. How many the earlier
//! windows hold is known only once those have been read whole.

use crate::digest::Digest;
use crate::input::Inputs;
use std::collections::BTreeMap;
use std::ops::Range;

/// The numbers that each capture has by itself, by its place in [`Inputs::captures`].
#[derive(Default)]
pub struct Numbering(BTreeMap<usize, Range<u32>>);

impl Numbering {
    pub fn add(&mut self, place: usize, digest: &Digest) {
        let mut timelines = digest.workers.iter().map(|worker| &worker.timeline);
        let rounds = timelines
            .find(|own| own.iteration.is_some())
            .map_or(&[][..], |own| &own.rounds);
        self.0.remove(&place);
        if let Some((first, last)) = rounds.first().zip(rounds.last()) {
            self.0.insert(
                place,
                first.number..last.number.saturating_add(last.profile.count),
            );
        }
    }

    /// Returns what is to be added to the numbers of each capture.
    pub fn offsets(&self, inputs: &Inputs) -> Vec<u32> {
        let captures = inputs.captures();
        let mut places = Vec::from_iter(self.0.keys().copied());
        places.sort_by_key(|place| captures[*place].1.window);
        let (mut offsets, mut next) = (vec![0; captures.len()], vec![0_u32; inputs.ranks.len()]);
        for place in places {
            let (numbers, next) = (&self.0[&place], &mut next[captures[place].0]);
            offsets[place] = next.saturating_sub(numbers.start);
            *next = numbers.end.saturating_add(offsets[place]);
        }
        offsets
    }
}
