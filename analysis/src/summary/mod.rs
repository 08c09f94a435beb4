//! Sums the events of all ranks into one [`Summary`], as docs/summary.md describes it.
//!
//! Each capture is first reduced to a [`Digest`], in parallel. The digests are then merged on one
//! thread, which also decides the state and the warnings of each rank.

mod assess;
mod busy;
mod digest;
mod empty;
mod merge;
pub mod model;
mod table;
mod tally;
mod warnings;

pub use busy::Busy;
pub use digest::Digest;
pub use model::Summary;
pub use table::{Kind, Stat, Unit};

use crate::export::Exporter;
use crate::input::Inputs;
use crate::options::Options;
use crate::parallel;

/// Reads all captures and summarises them. A capture that cannot be read is no error, but shows in
/// the state of its rank.
pub fn summarise(inputs: &Inputs, options: &Options) -> anyhow::Result<Summary> {
    let exporter = Exporter::new(options, inputs.manifests())?;
    let mut merger = merge::Merger::new(inputs);
    parallel::for_each(
        "Reading reports",
        &inputs.captures(),
        options.jobs,
        |(_, capture)| exporter.with_export(capture, Digest::read),
        |(rank, capture), digest| merger.add(*rank, capture, digest),
    );
    Ok(merger.finish())
}
