//! `make bench`: the figures of docs/cost.md.

mod footprint;
mod times;

use crate::support::GpuNode;

/// A node on which each rank goes the whole way: a probe of the GPUs, the helper, a lease, and CPU samples.
fn node() -> GpuNode {
    let node = GpuNode::new("version = 1\n[[rule]]\ngroups = ['profilers']\npersistenced = true");
    node.set_level(2);
    super::build_many(&node.user);
    node
}

/// Each round measures every way once, and the ways take turns to go first.
fn interleaved<T, const N: usize>(
    rounds: usize,
    mut measure: impl FnMut(usize) -> T,
) -> Vec<[T; N]> {
    let round = |round: usize| {
        let mut results: [T; N] = std::array::from_fn(|turn| measure((round + turn) % N));
        results.rotate_right(round % N);
        results
    };
    (0..rounds).map(round).collect()
}
