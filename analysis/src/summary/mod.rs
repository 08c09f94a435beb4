//! Merges the digests of all ranks into one [`Summary`], as docs/summary.md describes it.
//!
//! Each capture is first reduced to a [`Digest`], in parallel. The digests are then merged on one
//! thread, which also decides the state and the warnings of each rank, and asks for the findings.

mod assess;
mod empty;
mod merge;
pub mod model;
mod ncu;
mod problems;
mod rank_tables;
mod runs;
mod slowest;
mod warnings;
mod windows;
mod worker_tables;

pub use model::Summary;

use crate::digest::{Digest, Scope};
use crate::export::Exporter;
use crate::input::{Capture, Inputs};
use crate::options::Options;
use crate::parallel;
use anyhow::{Result, bail};
use merge::Merger;
use slurm_nsys_protocol::text::quote;
use std::collections::BTreeMap;

/// Reads all captures and summarises them. A capture that cannot be read is no error, but shows in
/// the state of its rank.
pub fn summarise(inputs: &Inputs, options: &Options, scope: &Scope) -> Result<Summary> {
    let exporter = Exporter::new(options, inputs.manifests())?;
    let read_all = |iterations: &BTreeMap<usize, String>| {
        let read = |(rank, capture): &(usize, &Capture)| {
            let input = &inputs.ranks[*rank];
            let scope = Scope {
                iteration: scope
                    .iteration
                    .clone()
                    .or(iterations.get(&input.run).cloned()),
                window: (input.captures.len() > 1).then_some(capture.window),
                ..scope.clone()
            };
            exporter.with_export(capture, &format!("{scope:?}"), |database| {
                Digest::read(database, &scope)
            })
        };
        let mut merger = Merger::new(inputs);
        parallel::for_each(
            "Reading reports",
            &inputs.captures(),
            options.jobs,
            read,
            |(rank, capture), digest| merger.add(*rank, capture, digest),
        );
        merger
    };
    let mut merger = read_all(&BTreeMap::new());
    // Workers can be compared only if they all take the same range for an iteration.
    let disputed = merger.disputed_iterations();
    if !disputed.is_empty() && scope.iteration.is_none() {
        drop(merger);
        merger = read_all(&disputed);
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
        (_, Some(_)) if !has_iterations => bail!(
            "--iterations: no repeated range was found. Name one with --iteration, or use --from \
             and --to."
        ),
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
