//! Explains why a rank has no report, and finds the ranks that left no manifest at all.

use super::types::{Absent, Missing, State};
use crate::text::rank_list;
use slurm_nsys_job::manifest::{Manifest, Outcome};
use slurm_nsys_job::request::Ranks;
use slurm_nsys_node::nsys::report_file;
use std::collections::BTreeMap;
use std::path::Path;

/// This bounds the work that a damaged manifest can cause. Slurm's own limits are far lower.
const MAX_TASKS: u32 = 1 << 24;

/// Explains why a rank that left a manifest has no capture to read.
pub fn reason(manifest: &Manifest, directory: &Path) -> Missing {
    let file = |ending: &str| manifest.files.iter().find(|name| name.ends_with(ending));
    if let Some(partial) = file(".partial") {
        return Missing::Inferred(format!(
            "it was killed while nsys wrote {partial}. Drop that name's last ending to try it."
        ));
    }
    let fallback = match (manifest.outcome, file(".qdstrm")) {
        (Outcome::Running, _) => {
            let reason = "it is still running, or was killed before it could say more.";
            return Missing::Inferred(reason.into());
        }
        (Outcome::Raw, Some(raw)) => return only_raw(raw, &directory.join(raw)),
        (Outcome::Report | Outcome::Raw, _) => "its manifest names no report.",
        (Outcome::NoReport, _) => "nsys left nothing.",
        (Outcome::Unprofiled, _) => "the program ran without nsys.",
        (Outcome::Refused, _) => "--nsys-strict kept the program from starting.",
    };
    // The last notice is the one that tells how the rank ended.
    let last = manifest.notices().pop();
    last.map_or(Missing::Inferred(fallback.into()), Missing::Notice)
}

/// Explains why a raw capture is not read: either it is damaged, or the user did not name it.
pub fn only_raw(name: &str, path: &Path) -> Missing {
    Missing::Inferred(match report_file::check_raw(path) {
        Ok(_) => format!("there is only the raw capture {name}. Name that file, or its folder."),
        Err(reason) => {
            format!("there is only the raw capture {name}, which cannot be converted: {reason}")
        }
    })
}

/// Returns the ranks of a step that left no manifest, grouped by the reason. `present` holds the
/// manifests of the others, and `prefix` starts each list of ranks.
pub fn of_step(present: &BTreeMap<u32, &Manifest>, prefix: &str) -> Vec<Absent> {
    let Some((highest, run)) = present.last_key_value() else {
        return Vec::new();
    };
    let tasks = present
        .values()
        .map(|manifest| manifest.tasks)
        .max()
        .unwrap_or(0);
    let selected: Ranks = run
        .selected
        .as_deref()
        .and_then(|text| text.parse().ok())
        .unwrap_or_default();
    let most = present
        .values()
        .filter_map(|manifest| manifest.max_ranks)
        .min();
    let (mut left_out, mut over_limit, mut lost, mut position) =
        (Vec::new(), Vec::new(), Vec::new(), 0);
    for rank in 0..tasks.max(highest.saturating_add(1)).min(MAX_TASKS) {
        let is_selected = match &selected {
            Ranks::All => true,
            Ranks::FirstPerNode => present.contains_key(&rank),
            Ranks::List(list) => list.iter().any(|range| range.contains(&rank)),
        };
        match () {
            () if present.contains_key(&rank) => {}
            // A manifest that lacks the number of tasks does not say which ranks were selected
            // either.
            () if !is_selected || tasks == 0 => left_out.push(rank),
            () if most.is_some_and(|most| position >= most) => over_limit.push(rank),
            () => lost.push(rank),
        }
        position += u32::from(is_selected);
    }
    let why_left_out = match &run.selected {
        Some(text) => format!("not selected by --nsys-ranks={text}."),
        None => "no manifest, most likely as --nsys-ranks did not select it.".into(),
    };
    let why_lost = "no manifest here. The rank never started, or could not write to this \
         folder from its node: see the nsys: lines in the job's output.";
    let groups = [
        (lost, State::NoReport, why_lost.into()),
        (
            over_limit,
            State::NotSelected,
            format!("over the policy's max_ranks of {}.", most.unwrap_or(0)),
        ),
        (left_out, State::NotSelected, why_left_out),
    ];
    let absent = |(ranks, state, reason): (Vec<u32>, State, String)| {
        let count = ranks.len() as u32;
        (count > 0).then(|| Absent {
            ranks: format!("{prefix}{}", rank_list(ranks)),
            count,
            state,
            reason,
        })
    };
    groups.into_iter().filter_map(absent).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_is_lost_only_if_it_was_selected_and_within_the_limit() {
        use State::{NoReport, NotSelected};
        let cases = [
            (6, None, None, vec![("0,2,4-5", NoReport)]),
            (
                6,
                Some("1-3"),
                None,
                vec![("2", NoReport), ("0,4-5", NotSelected)],
            ),
            (
                6,
                Some("1,3-9"),
                Some(2),
                vec![("4-5", NotSelected), ("0,2", NotSelected)],
            ),
            (
                6,
                Some("first-per-node"),
                None,
                vec![("0,2,4-5", NotSelected)],
            ),
            (0, None, None, vec![("0,2", NotSelected)]),
        ];
        for (tasks, selected, max_ranks, expected) in cases {
            let manifest = Manifest {
                tasks,
                selected: selected.map(Into::into),
                max_ranks,
                ..Manifest::default()
            };
            let absent = of_step(&[(1, &manifest), (3, &manifest)].into(), "");
            assert_eq!(
                absent
                    .iter()
                    .map(|group| (&*group.ranks, group.state))
                    .collect::<Vec<_>>(),
                expected
            );
        }
    }
}
