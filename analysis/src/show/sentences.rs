//! Words the sentences above the tables, which the screen and the page share.

use super::units;
use crate::input::State;
use crate::summary::model::{Summary, Warning};
use serde::Serialize;
use slurm_nsys_protocol::text::clean;
use std::collections::{BTreeSet, HashMap};

/// A list of ranks in a sentence is cut after this many characters.
const MAX_LIST: usize = 60;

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

fn ranks(list: &str, count: usize) -> String {
    match count {
        1 => format!("rank {}", clean(list, MAX_LIST)),
        _ if list.len() > MAX_LIST => format!("{count} ranks ({})", clean(list, MAX_LIST / 2)),
        _ => format!("ranks {}", clean(list, MAX_LIST)),
    }
}

/// Names the ranks with these indexes, briefly enough for a sentence.
pub fn who(summary: &Summary, indexes: &[usize]) -> String {
    let list = summary.labels(indexes);
    match indexes {
        [only] if summary.ranks[*only].rank.is_none() => clean(&list, MAX_LIST),
        _ if indexes
            .iter()
            .all(|index| summary.ranks[*index].rank.is_none()) =>
        {
            if list.len() > MAX_LIST {
                format!("{} reports", indexes.len())
            } else {
                clean(&list, MAX_LIST)
            }
        }
        _ => ranks(&list, indexes.len()),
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
        .filter(|index| summary.ranks[*index].counted)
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
        notice(state, who(summary, &indexes), &format!("{reason}{others}"))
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

pub fn warnings(summary: &Summary) -> Vec<Remark> {
    let notice = |warning: &Warning| Remark {
        kind: "Warning",
        who: who(summary, &warning.rank_indexes),
        text: warning.text.clone(),
    };
    summary.warnings.iter().map(notice).collect()
}

/// Names the slowest rank, or returns `None` if there are no ranks to compare.
pub fn slowest(summary: &Summary) -> Option<String> {
    let slowest = summary
        .slowest
        .as_ref()
        .filter(|own| summary.values(own.by).nth(1).is_some() && own.spread.mean > 0.0)?;
    let (index, value) = (slowest.spread.max_rank_index, slowest.spread.max as f64);
    Some(format!(
        "Slowest: {}{}, by its {} of {}, {:.2} times the mean",
        who(summary, &[index]),
        summary.ranks[index]
            .node
            .as_ref()
            .map_or(String::new(), |node| format!(" on {node}")),
        slowest.by.title(),
        units::time(value),
        value / slowest.spread.mean
    ))
}
