//! Merges the paces of the workers that run the main loop.

use super::model::{Pace, Part};
use crate::digest::PARTS_OF_A_PACE;
use crate::digest::model::{self, PartKind, Text, Worker};
use crate::statistics::Figure;
use std::collections::BTreeMap;

/// Joins the parts of one worker's windows. A part that a window lacks took no time there.
fn parts_of(windows: &[model::Pace]) -> impl Iterator<Item = ((PartKind, &Text), Figure)> {
    let nothing = Vec::from_iter(windows.iter().map(|pace| Figure {
        samples: pace.time.samples,
        ..Figure::default()
    }));
    let mut parts = BTreeMap::new();
    for (window, pace) in windows.iter().enumerate() {
        for (kind, name, figure) in &pace.parts {
            parts
                .entry((*kind, name))
                .or_insert_with(|| nothing.clone())[window] = *figure;
        }
    }
    parts
        .into_iter()
        .map(|(key, figures)| (key, Figure::joined(&figures)))
}

/// Returns the name of the loop in which the workers spend most time.
fn main_loop<'a>(workers: &[&'a Worker]) -> Option<&'a Text> {
    let mut times = BTreeMap::<&Text, f64>::new();
    for timeline in workers.iter().map(|worker| &worker.timeline) {
        for (name, pace) in timeline
            .paces
            .iter()
            .filter_map(|pace| Some((timeline.iteration.as_ref()?, pace)))
        {
            *times.entry(name).or_default() += pace.time.mean_ns * f64::from(pace.iterations);
        }
    }
    Some(times.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?.0)
}

pub fn merge(workers: &[&Worker]) -> Option<Pace> {
    let name = main_loop(workers)?;
    let timelines = workers.iter().map(|worker| &worker.timeline).enumerate();
    let members = Vec::from_iter(
        timelines.filter(|(_, own)| own.iteration.as_ref() == Some(name) && !own.paces.is_empty()),
    );
    let times = members.iter().map(|(_, own)| {
        let iterations = own
            .paces
            .iter()
            .fold(0_u32, |sum, pace| sum.saturating_add(pace.iterations));
        (
            iterations,
            Figure::joined(&Vec::from_iter(own.paces.iter().map(|pace| pace.time))),
        )
    });
    let (iterations, time) = times.max_by(|a, b| a.1.mean_ns.total_cmp(&b.1.mean_ns))?;

    let mut by_name = BTreeMap::<_, Vec<(usize, Figure)>>::new();
    for (index, timeline) in &members {
        for (key, figure) in parts_of(&timeline.paces) {
            by_name.entry(key).or_default().push((*index, figure));
        }
    }
    let part = |((kind, name), cells): ((PartKind, &Text), Vec<(usize, Figure)>)| {
        let (most_worker_index, most) = *cells
            .iter()
            .rev()
            .max_by(|a, b| a.1.mean_ns.total_cmp(&b.1.mean_ns))?;
        let figures = Vec::from_iter(cells.iter().map(|(_, figure)| *figure));
        let average = Figure::averaged(&figures, members.len());
        Some(Part {
            kind,
            name: name.to_string(),
            average,
            most,
            most_worker_index,
        })
    };
    let mut parts = Vec::from_iter(by_name.into_iter().filter_map(part));
    parts.sort_by(|a, b| {
        a.kind
            .cmp(&b.kind)
            .then(b.most.mean_ns.total_cmp(&a.most.mean_ns))
    });
    let largest = parts
        .chunk_by(|a, b| a.kind == b.kind)
        .flat_map(|own| own.iter().take(PARTS_OF_A_PACE));
    Some(Pace {
        name: name.to_string(),
        iterations,
        time,
        parts: largest.cloned().collect(),
    })
}
