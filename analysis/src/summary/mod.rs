//! Merges the digests of all ranks into one [`Summary`], as docs/summary.md describes it.
//!
//! Each capture is first reduced to a [`Digest`], in parallel. The digests are then merged on one
//! thread, which also decides the state and the warnings of each rank, and asks for the findings.

mod assess;
mod empty;
mod merge;
pub mod model;
mod ncu;
mod numbering;
mod pace;
mod problems;
mod rank_tables;
mod reading;
mod runs;
mod slowest;
mod warnings;
mod windows;
mod worker_tables;

pub use model::Summary;
pub(crate) use numbering::Numbering;
pub use reading::Reading;
pub use runs::POOLED;

use crate::digest::{Digest, Scope};
use crate::engine::Engine;
use crate::input::{Capture, Inputs};
use anyhow::{Result, bail};
use merge::Merger;
use slurm_nsys_protocol::text::quote;
use std::collections::BTreeMap;
use std::path::Path;

pub(crate) const NO_ITERATIONS: &str =
    "--iterations: no repeated range was found. Name one with --iteration, or use --from and --to.";

/// Reads all captures and summarises them. A capture that cannot be read is no error, but shows in
/// the state of its rank.
pub fn summarise(inputs: &Inputs, engine: &Engine, scope: &Scope) -> Result<Summary> {
    summarise_and_watch(inputs, engine, scope, &mut |_, _, _| {})
}

/// Does the same, and shows `watch` each digest with the capture's place in [`Inputs::captures`]. If
/// it sees a capture twice, the later digest counts.
pub(crate) fn summarise_and_watch(
    inputs: &Inputs,
    engine: &Engine,
    scope: &Scope,
    watch: &mut dyn FnMut(usize, &Reading, &Digest),
) -> Result<Summary> {
    let (captures, mut numbering) = (inputs.captures(), Numbering::default());
    if scope.iterations.is_some() && inputs.ranks.iter().any(|rank| rank.captures.len() > 1) {
        let mut add = |place, _: &Reading, digest: &Digest| numbering.add(place, digest);
        summarise_and_watch(inputs, engine, &scope.widened(), &mut add)?;
    }
    let offsets = numbering.offsets(inputs);
    let mut read_all = |iterations: &BTreeMap<usize, String>| -> Result<Merger> {
        let reading = |((rank, capture), offset): (&(usize, &Capture), &u32)| {
            let input = &inputs.ranks[*rank];
            let scope = Scope {
                iteration: scope
                    .iteration
                    .clone()
                    .or(iterations.get(&input.run).cloned()),
                window: (input.captures.len() > 1).then_some(capture.window),
                offset: *offset,
                ..scope.clone()
            };
            Reading {
                capture: (*capture).clone(),
                scope,
            }
        };
        let (readings, mut merger) = (
            Vec::from_iter(captures.iter().zip(&offsets).map(reading)),
            Merger::new(inputs),
        );
        engine.for_each(
            &readings,
            inputs.manifests(),
            Path::new(""),
            |index, digest| {
                if let Ok(digest) = &digest {
                    watch(index, &readings[index], digest);
                }
                merger.add(captures[index].0, captures[index].1, digest);
            },
        )?;
        Ok(merger)
    };
    let mut merger = read_all(&BTreeMap::new())?;
    // Workers can be compared only if they all take the same range for an iteration.
    let disputed = merger.disputed_iterations();
    if !disputed.is_empty() && scope.iteration.is_none() {
        drop(merger);
        merger = read_all(&disputed)?;
    }
    let has_iterations = merger.has_iterations();
    let summary = merger.finish();
    if summary.counted() > 0 {
        check_scope(&summary, scope, has_iterations)?;
    }
    Ok(summary)
}

/// Fails if the scope names something that no capture has.
fn check_scope(summary: &Summary, scope: &Scope, has_iterations: bool) -> Result<()> {
    const LOOK: &str = "Run the command without that option to see what the reports hold.";
    match (&scope.iteration, &scope.iterations) {
        (Some(name), _) if !has_iterations => bail!(
            "--iteration: no worker has a range named {}. {LOOK}",
            quote(name)
        ),
        (_, Some(_)) if !has_iterations => bail!(NO_ITERATIONS),
        (_, Some(wanted)) if summary.iterations.is_empty() => {
            bail!(
                "--iterations: none of {}-{} was captured. {LOOK}",
                wanted.start(),
                wanted.end()
            )
        }
        _ if scope.narrows() && summary.worker_tables.is_empty() => {
            bail!("no event lies between --from and --to. {LOOK}")
        }
        _ => Ok(()),
    }
}
