//! Words the sentences above the tables, which the screen and the page share.

use crate::findings::{Iterations, Outlier};
use crate::input::State;
use crate::summary::model::{Ncu, Summary, Warning};
use crate::text::{MAX_LIST, ranks};
use crate::units::time;
use serde::Serialize;
use slurm_nsys_protocol::text::clean;
use std::collections::{BTreeSet, HashMap};

/// A warning, or the reason why some ranks have no figures.
#[derive(Serialize)]
pub struct Remark {
    pub kind: &'static str,
    pub who: String,
    pub text: String,
}

fn kind(state: State) -> &'static str {
    match state {
        State::Report => "Report",
        State::Empty => "Empty trace",
        State::Unreadable => "Unreadable",
        State::NoReport => "No report",
        State::NotSelected => "Not profiled",
    }
}

pub fn headline(summary: &Summary) -> String {
    let total = summary.ranks.len()
        + summary
            .absent
            .iter()
            .map(|ranks| ranks.count as usize)
            .sum::<usize>();
    let counted: Vec<usize> = (0..summary.ranks.len())
        .filter(|index| !summary.ranks[*index].files.is_empty())
        .collect();
    let nodes: BTreeSet<_> = counted
        .iter()
        .filter_map(|index| summary.ranks[*index].node.as_ref())
        .collect();
    let place = match Vec::from_iter(nodes)[..] {
        [] => String::new(),
        [only] => format!(", on {only}"),
        ref several => format!(", on {} nodes", several.len()),
    };
    let (title, count, plural) = (
        &summary.title,
        counted.len(),
        if total == 1 { "" } else { "s" },
    );
    if summary.ranks.iter().all(|rank| rank.rank.is_none()) {
        format!("{title}: read {count} of {total} report{plural}{place}")
    } else if count == total || count == 0 {
        format!("{title}: reports of {count} of {total} rank{plural}{place}")
    } else {
        format!(
            "{title}: reports of {count} of {total} ranks ({}){place}",
            clean(&summary.labels(&counted), MAX_LIST)
        )
    }
}

/// Describes the first few runs, with so many characters of their commands. A manifest of an earlier
/// release has nothing to add to the headline.
pub fn runs(summary: &Summary, limit: usize) -> Vec<String> {
    const MAX_RUNS: usize = 3;
    let known = Vec::from_iter(summary.runs.iter().filter(|run| run.started.is_some()));
    let mut lines = Vec::from_iter(known.iter().take(MAX_RUNS).map(|run| run.describe(limit)));
    lines.extend(
        (known.len() > MAX_RUNS).then(|| format!("And {} more runs.", known.len() - MAX_RUNS)),
    );
    lines
}

/// Says why ranks have no figures. Ranks with the same reason share one remark, in the words of the
/// first of them.
pub fn reasons(summary: &Summary) -> Vec<Remark> {
    let (mut groups, mut places) = (Vec::<(State, &String, Vec<usize>)>::new(), HashMap::new());
    for (index, rank) in summary.ranks.iter().enumerate() {
        let Some(reason) = &rank.reason else { continue };
        // An unreadable file with no manifest gets its own remark, since only the reason names the
        // file.
        let alone = (rank.state == State::Unreadable && rank.rank.is_none()).then_some(index);
        let at = *places
            .entry((rank.state, rank.without_node_and_rank(reason), alone))
            .or_insert(groups.len());
        if at == groups.len() {
            groups.push((rank.state, reason, Vec::new()));
        }
        groups[at].2.push(index);
    }
    let notice = |state, who, text: &String| Remark {
        kind: kind(state),
        who,
        text: text.clone(),
    };
    let present = groups.into_iter().map(|(state, reason, indexes)| {
        let others = if indexes.len() > 1 && state == State::Unreadable {
            " Likewise the others."
        } else {
            ""
        };
        notice(state, summary.who(&indexes), &format!("{reason}{others}"))
    });
    let absent = summary.absent.iter().map(|own| {
        notice(
            own.state,
            ranks(&own.ranks, own.count as usize),
            &own.reason,
        )
    });
    present.chain(absent).collect()
}

/// Lists the warnings that are not findings too.
pub fn warnings(summary: &Summary) -> Vec<Remark> {
    let notice = |warning: &Warning| Remark {
        kind: "Warning",
        who: summary.who(&warning.rank_indexes),
        text: warning.text.clone(),
    };
    summary
        .warnings
        .iter()
        .filter(|warning| !warning.is_finding)
        .map(notice)
        .collect()
}

/// Describes a loop, as in `20 iterations of step: start-up 1.2 s, then 100 ms each.`
pub fn iterations(summary: &Summary, iterations: &Iterations) -> String {
    const MAX_OUTLIERS: usize = 4;
    let start_up =
        iterations
            .start_up_ns
            .map_or(String::new(), |ns| match iterations.warm_up_count {
                0 => format!("start-up {}, then ", time(ns as f64)),
                1 => format!("start-up {} with the first of them, then ", time(ns as f64)),
                count => format!(
                    "start-up {} with the first {count} of them, then ",
                    time(ns as f64)
                ),
            });
    let outlier = |outlier: &Outlier| {
        let who = outlier
            .worker_index
            .map(|index| summary.workers[index].name.clone());
        let range = outlier
            .range
            .as_deref()
            .map(|range| format!("`{}`", clean(range, MAX_LIST)));
        let facts = [Some(time(outlier.length_ns as f64)), who, range];
        format!(
            "{} ({})",
            outlier.iteration,
            Vec::from_iter(facts.into_iter().flatten()).join(", ")
        )
    };
    let mut longest = Vec::from_iter(&iterations.outliers);
    longest.sort_by_key(|outlier| std::cmp::Reverse(outlier.length_ns));
    longest.truncate(MAX_OUTLIERS);
    longest.sort_by_key(|outlier| outlier.iteration);
    let mut outliers = Vec::from_iter(longest.into_iter().map(outlier));
    outliers.extend(
        (iterations.outliers.len() > MAX_OUTLIERS)
            .then(|| format!("and {} more", iterations.outliers.len() - MAX_OUTLIERS)),
    );
    let whose = match &iterations.worker_indexes[..] {
        all if all.len() == summary.workers.len() => String::new(),
        [only] => format!(" on {}", summary.workers[*only].name),
        some => format!(" on {} workers", some.len()),
    };
    format!(
        "{} iteration{} of `{}`{whose}: {start_up}{} each.{}",
        iterations.count,
        if iterations.count == 1 { "" } else { "s" },
        clean(&iterations.name, MAX_LIST),
        time(iterations.steady_ns as f64),
        if outliers.is_empty() {
            String::new()
        } else {
            format!(" Outliers: {}.", outliers.join(", "))
        },
    )
}

/// Says which kernel the ncu command profiles.
pub fn ncu(summary: &Summary, ncu: &Ncu) -> String {
    format!(
        "To profile the top kernel of {}:",
        summary.workers[ncu.worker_index].name
    )
}

/// Says that the rules have found nothing, if they had something to judge.
pub fn no_findings(summary: &Summary) -> Option<&'static str> {
    let has_work = summary.workers.iter().any(|worker| worker.span_ns > 0);
    (summary.findings.is_empty() && has_work)
        .then_some("No finding: nothing that was traced stands out.")
}
