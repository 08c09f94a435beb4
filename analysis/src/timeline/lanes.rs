//! Spreads the slices of one thread or stream over tracks on which they nest.
//!
//! Perfetto pairs each end with the latest begin of its track. Kernels can overlap on one stream,
//! and NVTX ranges need not nest, so such a slice moves to a further track.

use std::ops::Range;

pub const MAX_LANES: usize = 256;
/// Perfetto drops slices that are nested about 255 deep.
const MAX_DEPTH: usize = 200;

/// For each lane, the ends of the slices that are open on it, the outermost first.
#[derive(Default)]
pub struct Lanes(Vec<Vec<i64>>);

impl Lanes {
    /// Returns the first lane that can take the slice, if any can. Slices must come by their starts.
    pub fn place(&mut self, times: &Range<i64>) -> Option<usize> {
        for lane in 0..MAX_LANES {
            if lane == self.0.len() {
                self.0.push(Vec::new());
            }
            let open = &mut self.0[lane];
            while open.pop_if(|end| *end <= times.start).is_some() {}
            if open.last().is_none_or(|end| *end >= times.end) && open.len() < MAX_DEPTH {
                open.push(times.end);
                return Some(lane);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_slice_that_cannot_nest_leaves_the_first_lane() {
        let mut lanes = Lanes::default();
        let slices = [0..10, 0..4, 4..10, 8..12, 9..13, 10..10, 10..20];
        assert_eq!(
            slices.map(|times| lanes.place(&times)),
            [0, 0, 0, 1, 2, 0, 0].map(Some)
        );
    }

    #[test]
    fn a_slice_beyond_the_last_lane_gets_none() {
        let mut lanes = Lanes::default();
        let placed = (0..MAX_LANES as i64 + 5).filter_map(|at| lanes.place(&(at..at + 1000)));
        assert_eq!(placed.count(), MAX_LANES);
    }
}
