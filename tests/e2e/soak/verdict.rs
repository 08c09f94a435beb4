//! Judges one step that has ended.

use super::plan::{Blow, Plan, Selection, Window};
use super::play::{Played, Task, report_files};
use crate::support::{Rank, User};
use serde_json::Value;
use std::os::unix::fs::MetadataExt;

/// A rank without a whole report has a warning with one of these.
const REASONS: [&str; 5] = [
    "no report",
    "the task was killed by SIGKILL",
    "running unprofiled",
    "saved raw",
    "may be incomplete",
];

/// Gives what is worth counting.
pub fn judge(plan: &Plan, user: &User, played: &Played) -> Vec<String> {
    let srun = &played.srun;
    assert!(srun.code != 124, "srun did not end{srun}");
    assert!(
        !srun.stderr.contains("panicked"),
        "something panicked{srun}"
    );
    if let Some(mistake) = plan.mistake {
        let is_told = srun
            .our_lines()
            .iter()
            .any(|line| line.contains(mistake.message));
        assert!(is_told, "the mistake was not explained{srun}");
        if mistake.is_refused {
            assert!(
                srun.code != 0 && played.started.is_empty(),
                "the mistake was not refused{srun}"
            );
            return vec!["refused by srun".into()];
        }
    }
    check_the_job(plan, played);
    if plan.converts_later {
        // What is whole must convert. The checks below find out what was not.
        for rank in user
            .ranks()
            .iter()
            .filter(|rank| rank.text("outcome") == "raw")
        {
            user.sh(&format!(
                "slurm-nsys convert '{}'",
                rank.path.parent().unwrap().display()
            ));
        }
    }
    let ranks = user.ranks();
    check_who_was_profiled(plan, played, &ranks);
    for rank in &ranks {
        let is_spared = played
            .hit
            .is_none_or(|hit| !hit.blow.ends_the_step() && u64::from(hit.rank) != rank.number());
        if is_spared {
            check_spared(plan, rank)
        } else {
            check_disturbed(rank)
        }
    }
    check_the_folder(user, &ranks);

    let leases = ranks
        .iter()
        .flat_map(|rank| texts(&rank.manifest["granted"]["leases"]));
    let outcomes = ranks
        .iter()
        .map(|rank| format!("outcome {}", rank.text("outcome")));
    let blow = played
        .hit
        .map_or("undisturbed".into(), |hit| format!("hit by {:?}", hit.blow));
    leases
        .map(|lease| format!("lease {lease}"))
        .chain(outcomes)
        .chain([blow])
        .collect()
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
}

fn has_warning(rank: &Rank, text: &str) -> bool {
    texts(&rank.manifest["warnings"]).any(|warning| warning.contains(text))
}

/// The program ran as it would have without a profiler.
fn check_the_job(plan: &Plan, played: &Played) {
    let srun = &played.srun;
    // See "What differs from a plain job" in docs/users.md.
    let lost_its_agent = srun.stderr.contains("Failed to connect to Agent");
    let must_finish = |rank: u32| match played.hit {
        None => true,
        Some(hit) if hit.blow.ends_the_step() => false,
        Some(hit) => {
            hit.rank != rank
                || matches!(hit.blow, Blow::KillNsys | Blow::KillAgent) && !lost_its_agent
        }
    };
    for rank in 0..plan.tasks {
        let starts = played
            .started
            .iter()
            .filter(|task| task.rank == rank)
            .count();
        assert!(starts <= 1, "rank {rank} ran {starts} times{srun}");
        let has_finished = srun.stdout.contains(&format!("rank {rank} done\n"));
        assert!(
            has_finished || !must_finish(rank),
            "rank {rank} did not finish{srun}"
        );
    }
    if (0..plan.tasks).all(must_finish) {
        assert!(
            srun.code == plan.status,
            "srun exited with {}, not {}{srun}",
            srun.code,
            plan.status
        );
    }
    if played.hit.is_none() {
        for order in &played.orders {
            assert!(order.code == 0, "an order failed{order}");
        }
    }
}

/// A rank that was stopped before its program started need not have a manifest.
fn check_who_was_profiled(plan: &Plan, played: &Played, ranks: &[Rank]) {
    let is_selected = |task: &Task| match plan.selection {
        Selection::All => true,
        Selection::FirstPerNode => task.is_first_on_its_node,
        Selection::Only(rank) => task.rank == rank,
    };
    for task in &played.started {
        let wanted = usize::from(
            is_selected(task) && plan.mistake.is_none_or(|mistake| mistake.has_manifest),
        );
        let found = ranks
            .iter()
            .filter(|rank| rank.number() == u64::from(task.rank))
            .count();
        assert!(
            found == wanted,
            "rank {} has {found} manifests, not {wanted}",
            task.rank
        );
    }
}

fn check_spared(plan: &Plan, rank: &Rank) {
    let (number, outcome) = (rank.number(), rank.text("outcome"));
    let (wanted, reason) = match plan.mistake {
        Some(mistake) => ("unprofiled", Some(mistake.message)),
        None if plan.window == Window::Never => ("no-report", Some("the window never opened")),
        None => ("report", None),
    };
    assert!(
        outcome == wanted,
        "rank {number} was left alone, but its outcome is {outcome}\n{rank:#?}"
    );
    assert!(
        plan.mistake.is_some() || rank.manifest["exit"]["code"] == plan.status,
        "rank {number} has a wrong exit"
    );
    match reason {
        Some(reason) => assert!(
            has_warning(rank, reason),
            "rank {number} does not say {reason:?}\n{rank:#?}"
        ),
        None => {
            let ranges = rank.count("NVTX_EVENTS where text in ('first', 'work')");
            // On a busy node, the program may not get to its first range within a second.
            assert!(
                ranges > 0 || plan.window == Window::FirstSecond,
                "the report of rank {number} has no ranges"
            );
        }
    }
}

fn check_disturbed(rank: &Rank) {
    let (number, outcome) = (rank.number(), rank.text("outcome"));
    assert!(
        outcome != "running",
        "the manifest of rank {number} was never completed\n{rank:#?}"
    );
    if outcome == "report" && !has_warning(rank, "may be incomplete") {
        assert!(
            rank.is_readable(),
            "nsys cannot read the report of rank {number}\n{rank:#?}"
        );
    } else {
        let has_reason = REASONS.iter().any(|reason| has_warning(rank, reason));
        assert!(
            has_reason,
            "rank {number} has neither a report nor a reason\n{rank:#?}"
        );
    }
}

/// The folder holds what the manifests list and no more, for the user alone.
fn check_the_folder(user: &User, ranks: &[Rank]) {
    let own_files = |rank: &Rank| -> Vec<_> {
        texts(&rank.manifest["files"])
            .map(|name| rank.path.with_file_name(name))
            .chain([rank.path.clone()])
            .collect()
    };
    let (mut listed, mut found): (Vec<_>, _) = (
        ranks.iter().flat_map(own_files).collect(),
        report_files(user),
    );
    found.retain(|path| path.extension().is_none_or(|ending| ending != "exported"));
    // If srun is killed, the files by which ranks claim a line stay.
    found.retain(|path| !path.to_string_lossy().contains("/.said-"));
    listed.sort();
    found.sort();
    assert!(
        listed == found,
        "the manifests list {listed:?}, but the folder holds {found:?}"
    );
    for path in found {
        let file = path.metadata().unwrap();
        assert!(
            (file.uid(), file.mode() & 0o777) == (user.uid, 0o600),
            "{path:?} is not private to its user"
        );
    }
}
