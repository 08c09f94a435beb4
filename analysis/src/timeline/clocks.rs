//! Puts the captures of all nodes on one clock, and says how far that can be trusted.

use super::offset::{self, Clocked, Offset};
use super::outline::Outline;
use crate::text::{MAX_LIST, count_of};
use crate::units::time;
use slurm_nsys_protocol::text::clean;
use std::collections::{BTreeMap, BTreeSet};

/// So many pairs of workers are tried between two nodes.
const MAX_PAIRS: usize = 8;
/// If no capture tells when it started, all start at this time, which leaves room before it.
const ORIGIN_OF_LAST_RESORT: i64 = 1 << 50;

pub struct Clocks {
    /// The time at which each capture starts, in nanoseconds since 1970.
    pub origins: Vec<i64>,
    pub notes: Vec<String>,
}

/// Lists the collectives of each worker of these captures.
fn workers<'a>(captures: &[&'a Outline]) -> Vec<Vec<Clocked<'a>>> {
    let of_capture = |outline: &&'a Outline| {
        let origin = outline.start_utc_ns.unwrap_or(0);
        let workers = outline.workers.iter();
        workers.map(move |worker| {
            Vec::from_iter(
                worker
                    .meetings
                    .iter()
                    .map(|meetings| Clocked { meetings, origin }),
            )
        })
    };
    captures
        .iter()
        .flat_map(of_capture)
        .filter(|own| !own.is_empty())
        .take(MAX_PAIRS)
        .collect()
}

/// Compares workers in the same place on two nodes, which data-parallel jobs put into one group.
/// Returns the most exact offset, unless two pairs contradict each other.
fn between(reference: &[Vec<Clocked>], others: &[Vec<Clocked>]) -> Option<Offset> {
    let mut offsets = Vec::new();
    for (ours, theirs) in reference.iter().zip(others) {
        for ours in ours {
            offsets.extend(
                theirs
                    .iter()
                    .filter_map(|theirs| offset::between(*ours, *theirs)),
            );
        }
    }
    let best = *offsets.iter().min_by_key(|offset| offset.error)?;
    let agrees = |other: &Offset| {
        other.correction.abs_diff(best.correction) <= other.error as u64 + best.error as u64
    };
    offsets.iter().all(agrees).then_some(best)
}

fn describe(offsets: &[(&str, Offset)], unknown: &BTreeSet<&str>) -> Vec<String> {
    let mut notes = Vec::new();
    let moved = offsets.iter().filter(|(_, offset)| offset.correction != 0);
    if let Some(error) = offsets.iter().map(|(_, offset)| offset.error).max() {
        let what = match moved
            .clone()
            .map(|(_, offset)| offset.correction.unsigned_abs())
            .max()
        {
            Some(most) => format!(
                "Collectives have corrected the clock of {}, by up to {}.",
                count_of(
                    BTreeSet::from_iter(moved.map(|(node, _)| node)).len(),
                    "node"
                ),
                time(most as f64)
            ),
            None => "Collectives show no clock to be wrong, so none was corrected.".into(),
        };
        notes.push(format!(
            "{what} During them, the remaining error against the first node is at most {}.",
            time(error as f64)
        ));
    }
    if !unknown.is_empty() {
        notes.push(format!(
            "No collectives safely link the first node with {} ({}). Times there are by the \
             node's own clock, whose error is unknown.",
            count_of(unknown.len(), "other"),
            clean(
                &Vec::from_iter(unknown.iter().copied()).join(", "),
                MAX_LIST
            )
        ));
    }
    notes
}

/// `nodes` names the clock of each capture. The notes speak only of the captures that are `shown`.
pub fn align(outlines: &[Outline], nodes: &[String], shown: &[bool]) -> Clocks {
    let earliest = outlines
        .iter()
        .filter_map(|outline| outline.start_utc_ns)
        .min();
    let origin = |outline: &Outline| {
        outline
            .start_utc_ns
            .or(earliest)
            .unwrap_or(ORIGIN_OF_LAST_RESORT)
    };
    let mut origins = Vec::from_iter(outlines.iter().map(origin));
    let mut occasions = BTreeMap::<_, BTreeMap<&str, Vec<usize>>>::new();
    for (index, outline) in outlines.iter().enumerate() {
        if outline.start_utc_ns.is_some() && shown[index] {
            occasions
                .entry(outline.occasion)
                .or_default()
                .entry(&nodes[index])
                .or_default()
                .push(index);
        }
    }
    let (mut offsets, mut unknown) = (Vec::new(), BTreeSet::new());
    for by_node in occasions.into_values() {
        let of_node = |(node, indexes): (_, Vec<usize>)| {
            (
                node,
                workers(&Vec::from_iter(
                    indexes.iter().map(|index| &outlines[*index]),
                )),
                indexes,
            )
        };
        let mut by_node = Vec::from_iter(by_node.into_iter().map(of_node));
        by_node.sort_by_key(|(_, workers, indexes)| (workers.is_empty(), indexes[0]));
        for (node, others, indexes) in &by_node[1..] {
            let Some(offset) = between(&by_node[0].1, others) else {
                unknown.insert(*node);
                continue;
            };
            for index in indexes {
                origins[*index] = origins[*index].saturating_add(offset.correction);
            }
            offsets.push((*node, offset));
        }
    }
    let mut notes = describe(&offsets, &unknown);
    let undated = outlines
        .iter()
        .zip(shown)
        .filter(|(own, shown)| **shown && own.start_utc_ns.is_none())
        .count();
    if undated > 0 && outlines.len() > 1 {
        notes.push(format!(
            "The start is not recorded in {}, and is drawn at that of the earliest.",
            count_of(undated, "report")
        ));
    }
    Clocks { origins, notes }
}
