//! Compares two summaries, as docs/diff.md describes it.
//!
//! Each side becomes a [`Pace`]: that of its iterations if both have some, and otherwise that of the
//! `whole` run. `change` then compares the two, part by part.

mod change;
mod model;
mod notes;
pub mod saved;
mod whole;

pub use change::{Change, Statistic, Verdict};
pub use model::{Diff, Measure, PartChange, Side};

use crate::digest::PARTS_OF_A_PACE;
use crate::digest::model::PartKind;
use crate::findings::{Finding, FindingKind};
use crate::statistics::Figure;
use crate::summary::Summary;
use crate::summary::model::{Pace, Part};
use anyhow::{Result, bail};
use notes::notes;
use slurm_nsys_protocol::text::clean;
use std::collections::BTreeMap;

const FORMAT_VERSION: u32 = 1;
const MAX_PARTS: usize = 200;

/// Returns the finest measure that both runs have.
fn paces(sides: [&Summary; 2]) -> Result<(Measure, [Pace; 2])> {
    let by = |measure| {
        let [before, after] = sides.map(|summary| match measure {
            Measure::Iteration => summary.pace.clone(),
            Measure::Span => whole::by_span(summary),
            Measure::Capture => whole::by_capture(summary),
        });
        Some((measure, [before?, after?]))
    };
    if let Some(found) = [Measure::Iteration, Measure::Span, Measure::Capture]
        .into_iter()
        .find_map(by)
    {
        return Ok(found);
    }
    let empty = sides[usize::from(whole::by_capture(sides[0]).is_some())];
    let reason = empty.ranks.iter().find_map(|rank| rank.reason.as_deref());
    bail!(
        "{} has no figures to compare: {}",
        clean(&empty.title, 1000),
        clean(reason.unwrap_or("its summary has no captured time."), 1000)
    )
}

/// Tells whether a pace may have a part of about this size, and not list it among its largest.
fn may_be_unlisted(part: &Part, pace: &Pace) -> bool {
    let mut listed = pace.parts.iter().filter(|own| own.kind == part.kind);
    let last = listed.nth(PARTS_OF_A_PACE - 1);
    last.is_some_and(|last| part.most.mean_ns <= 2.0 * last.most.mean_ns)
}

fn parts(
    sides: [&Summary; 2],
    paces: &[Pace; 2],
    measure: Measure,
    statistic: Statistic,
) -> Vec<PartChange> {
    let mut pairs = BTreeMap::<_, [Option<&Part>; 2]>::new();
    for (side, pace) in paces.iter().enumerate() {
        for part in &pace.parts {
            pairs.entry((part.kind, &part.name)).or_default()[side] = Some(part);
        }
    }
    if measure == Measure::Iteration {
        pairs.retain(|_, pair| match *pair {
            [Some(only), None] => !may_be_unlisted(only, &paces[1]),
            [None, Some(only)] => !may_be_unlisted(only, &paces[0]),
            _ => true,
        });
    }
    let has_several = sides
        .iter()
        .any(|side| side.workers.len().max(side.counted()) > 1);
    let compare = |((kind, name), pair): ((PartKind, &String), [Option<&Part>; 2])| {
        let change = |figure: fn(&Part) -> Figure| {
            let nothing = |side: usize| Figure {
                samples: paces[side].time.samples,
                ..Figure::default()
            };
            let figures = [0, 1].map(|side| pair[side].map_or(nothing(side), figure));
            Change::of(figures.each_ref(), statistic)
        };
        let most = has_several.then(|| change(|part| part.most));
        let worker = most
            .filter(|_| measure != Measure::Capture)
            .and_then(|most| {
                let side = usize::from(most.change_ns > 0.0);
                Some(
                    sides[side]
                        .workers
                        .get(pair[side]?.most_worker_index)?
                        .name
                        .clone(),
                )
            });
        PartChange {
            kind,
            name: name.clone(),
            average: change(|part| part.average),
            most,
            worker,
        }
    };
    let mut parts = Vec::from_iter(pairs.into_iter().map(compare));
    parts.retain(|part| part.leading().before_ns + part.leading().after_ns > 0.0);
    parts.sort_by(|a, b| {
        b.leading()
            .change_ns
            .abs()
            .total_cmp(&a.leading().change_ns.abs())
    });
    parts.truncate(MAX_PARTS);
    parts
}

/// Returns the findings of `own` that have no like in `other`.
fn only_in(own: &Summary, other: &Summary) -> Vec<Finding> {
    let identity = |finding: &Finding| {
        let rank = (finding.kind == FindingKind::LateRank).then_some(
            finding
                .rank
                .or(finding.rank_index.map(|index| index as u32)),
        );
        (finding.kind, finding.range.clone(), rank)
    };
    let is_new = |finding: &&Finding| {
        !other
            .findings
            .iter()
            .any(|theirs| identity(theirs) == identity(finding))
    };
    own.findings.iter().filter(is_new).cloned().collect()
}

pub fn compare(before: &Summary, after: &Summary) -> Result<Diff> {
    let sides = [before, after];
    let (measure, paces) = paces(sides)?;
    let times = paces.each_ref().map(|pace| &pace.time);
    let statistic = Change::telling_statistic(times);
    let side = |summary: &Summary, pace: &Pace| Side {
        title: summary.title.clone(),
        runs: summary.runs.clone(),
        workers: summary.workers.len().max(summary.counted()),
        iteration: (measure == Measure::Iteration).then(|| pace.name.clone()),
        iterations: (measure == Measure::Iteration).then_some(pace.iterations),
        lacks_a_report: summary.lacks_a_report(),
    };
    // A summary with no workers is from a release that had no findings.
    let have_findings = sides.iter().all(|side| !side.workers.is_empty());
    let changed = |own, other| {
        if have_findings {
            only_in(own, other)
        } else {
            Vec::new()
        }
    };
    Ok(Diff {
        format_version: FORMAT_VERSION,
        before: side(before, &paces[0]),
        after: side(after, &paces[1]),
        measure,
        statistic,
        change: Change::of(times, statistic),
        parts: parts(sides, &paces, measure, statistic),
        findings_came: changed(after, before),
        findings_went: changed(before, after),
        notes: notes(sides, &paces, measure, statistic),
    })
}
