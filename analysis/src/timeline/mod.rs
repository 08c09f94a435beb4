//! Writes all ranks into one Perfetto trace, as docs/timeline.md describes it.
//!
//! 1. The run is summarised, for its findings and an `outline` of each capture.
//! 2. `layout` decides from those which workers fit, and `clocks` when each capture starts.
//! 3. Each capture that is shown is read again, and `drawing` streams its events into a file.
//! 4. The trace is the `markers`, followed by those files.

mod clocks;
mod drawing;
mod lanes;
mod layout;
mod markers;
mod offset;
mod omissions;
mod outline;
pub mod protobuf;
mod selection;
mod sequence;
mod target;
mod tracks;

pub use drawing::Drawing;

use crate::digest::{Digest, Scope};
use crate::engine::Engine;
use crate::input::Inputs;
use crate::summary::{self, Numbering, Reading, Summary};
use crate::text::{count_of, shown};
use crate::units::bytes;
use anyhow::{Result, bail, ensure};
use drawing::Drawn;
use layout::Layout;
use markers::Shown;
use outline::Outline;
use sequence::Sequence;
use slurm_nsys_job::request::Ranks;
use slurm_nsys_node::nsys::masking::masked;
use slurm_nsys_protocol::text::clean;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use target::Target;

/// So many slices are about 300 MB, which a browser's tab can still load.
pub const DEFAULT_MAX_SLICES: u64 = 5_000_000;
const NO_EVENTS: &str = "the reports have no NVTX range, MPI call, CUDA call, kernel or copy to draw. \
                         'slurm-nsys summary' shows what they hold.";

pub struct Request<'a> {
    pub output: &'a Path,
    pub scope: Scope,
    /// The ranks that the user has named. None of them is left out for the sake of the limit.
    pub ranks: Option<Ranks>,
    /// If this is not empty, only the workers with these pids are shown. The same holds for them.
    pub pids: Vec<u32>,
    pub max_slices: u64,
}

pub struct Written {
    /// Says what was written.
    pub headline: String,
    /// Sentences on the clocks, and on what was left out. The trace has them too.
    pub notes: Vec<String>,
    pub lacks_a_report: bool,
}

/// Summarises the whole run, since the findings and the clocks do not depend on what is shown.
fn survey(inputs: &Inputs, engine: &Engine, scope: &Scope) -> Result<(Summary, Vec<Outline>)> {
    let (captures, mut outlines) = (inputs.captures(), BTreeMap::new());
    let mut numbering = Numbering::default();
    let mut watch = |place: usize, reading: &Reading, digest: &Digest| {
        let rank = captures[place].0;
        outlines.insert(
            place,
            Outline::of(rank, inputs.ranks[rank].run, reading, digest),
        );
        numbering.add(place, digest);
    };
    let summary = summary::summarise_and_watch(inputs, engine, &scope.widened(), &mut watch)?;
    let offsets = numbering.offsets(inputs);
    for (place, outline) in &mut outlines {
        outline.reading.scope.offset = offsets[*place];
    }
    if summary.workers.is_empty() {
        let reason = summary.ranks.iter().find_map(|rank| rank.reason.as_deref());
        bail!(
            "there is nothing to draw: {}",
            clean(reason.unwrap_or(NO_EVENTS), 1000)
        );
    }
    ensure!(
        scope.iterations.is_none() || summary.pace.is_some(),
        summary::NO_ITERATIONS
    );
    Ok((summary, outlines.into_values().collect()))
}

/// Counts the slices that the captures which are shown have within the scope.
fn recount(
    outlines: &mut [Outline],
    layout: &Layout,
    inputs: &Inputs,
    engine: &Engine,
    scope: &Scope,
) -> Result<()> {
    let mut shown = Vec::from_iter(outlines.iter_mut().filter(|outline| layout.shows(outline)));
    let reading = |outline: &&mut Outline| Reading {
        capture: outline.reading.capture.clone(),
        scope: layout::narrowed(outline, scope),
    };
    let readings = Vec::from_iter(shown.iter().map(reading));
    engine.for_each(
        &readings,
        inputs.manifests(),
        Path::new(""),
        |index, digest| {
            if let Ok(digest) = digest {
                shown[index].recount(&digest);
            }
        },
    )?;
    Ok(())
}

/// Call [`crate::cleanup::clean_up_on_signal`] first.
pub fn write(inputs: &Inputs, engine: &Engine, request: &Request) -> Result<Written> {
    let (target, scope, limit) = (
        Target::claim(request.output)?,
        &request.scope,
        request.max_slices,
    );
    let (summary, mut outlines) = survey(inputs, engine, scope)?;
    let wanted = selection::of_ranks(&summary, request.ranks.as_ref().unwrap_or(&Ranks::All))?;
    let wanted = selection::with_pids(&summary, wanted, &request.pids)?;
    let mut layout = Layout::new(&summary, wanted);
    ensure!(layout.slices(&outlines) > 0, NO_EVENTS);
    if scope.narrows() && layout.slices(&outlines) > limit {
        recount(&mut outlines, &layout, inputs, engine, scope)?;
    }
    if request.ranks.is_none() && request.pids.is_empty() && layout.slices(&outlines) > limit {
        layout.keep_the_telling(&outlines, limit);
    }
    let (places, drawings) = layout.drawings(&outlines, scope, limit, request.output);

    let (mut drawn, mut failures) = (BTreeMap::new(), BTreeMap::new());
    let parts = engine.for_each(
        &drawings,
        inputs.manifests(),
        target.scratch.path(),
        |index, outcome| match outcome {
            Ok(own) => drop(drawn.insert(index, own)),
            Err(reason) => drop(failures.insert(
                index,
                format!("{}: {}", drawings[index].capture.shown(), masked(&reason)),
            )),
        },
    )?;
    let slices: u64 = drawn.values().map(|own| own.slices).sum();
    if slices == 0 {
        let nothing = "no event lies in the chosen iterations or times. 'slurm-nsys summary' \
                       shows what the reports hold.";
        bail!(
            "{}",
            clean(
                failures.values().next().map_or(nothing, String::as_str),
                2000
            )
        );
    }
    let lacks_a_report = summary.lacks_a_report() || !failures.is_empty();
    let notes = [
        omissions::of_reports(&summary, failures.into_values().collect()),
        layout.notes,
        omissions::of_drawings(&drawn, limit),
    ]
    .concat();
    let on_the_timeline = |(index, own): (&usize, &Drawn)| {
        let (Drawing { origin, tracks, .. }, extent) = (&drawings[*index], own.extent.as_ref()?);
        let extent = origin.saturating_add(extent.start)..origin.saturating_add(extent.end);
        Some(Shown {
            outline: &outlines[places[*index]],
            tracks,
            origin: *origin,
            extent,
            reaches_the_end: own.cut_at.is_none()
                && scope.to.is_none()
                && scope.iterations.is_none(),
        })
    };
    let captures = Vec::from_iter(drawn.iter().filter_map(on_the_timeline));
    let size = target.write(|file| {
        let mut out = Sequence::new(file, 1)?;
        markers::write(&mut out, &summary, &captures, &notes)?;
        let mut file = out.finish()?;
        for index in drawn.keys() {
            io::copy(&mut File::open(parts.path(*index))?, &mut file)?;
        }
        file.flush()
    })?;
    let workers = captures.iter().flat_map(|own| {
        own.tracks
            .workers
            .iter()
            .map(|(pid, _)| (own.tracks.rank_index, pid))
    });
    let headline = format!(
        "Wrote {}: {} of {}, {}. Open it at https://ui.perfetto.dev, which reads it without an upload.",
        shown(request.output),
        count_of(slices as usize, "slice"),
        count_of(BTreeSet::from_iter(workers).len(), "worker"),
        bytes(size as f64)
    );
    Ok(Written {
        headline,
        notes,
        lacks_a_report,
    })
}
