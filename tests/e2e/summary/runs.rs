//! Finds real runs again, compares them, and draws them.

use super::planted::{Program, Run};
use super::{QUIET, list, shows, summary};
use crate::support::User;
use serde_json::{Value, json};

#[test]
fn the_tasks_of_an_array_are_listed_and_found_by_their_ids() {
    let user = User::new();
    user.build_ranges();
    user.write(
        "batch",
        "#!/bin/sh\nsrun ./ranges 1 task$SLURM_ARRAY_TASK_ID\n",
    );
    let sbatch = format!(
        "mkdir sweep; date +%s; sbatch --parsable --wait -J 'my sweep' -a 1-3%1 {QUIET} --nsys-output=sweep/nsys-%j.%s batch; date +%s"
    );
    let printed = user.sh(&sbatch).exits(0).stdout;
    let [began, array, ended] =
        [0, 1, 2].map(|line| printed.lines().nth(line).unwrap().parse::<i64>().unwrap());

    let listed: Value =
        serde_json::from_str(&user.sh("slurm-nsys list --json").exits(0).stdout).unwrap();
    assert_eq!(list(&listed["runs"]).len(), 3);
    for (run, task) in list(&listed["runs"]).iter().zip([3, 2, 1]) {
        let fields =
            ["array_job", "array_task", "job_name", "ranks", "outcomes"].map(|key| &run[key]);
        assert_eq!(
            json!(fields),
            json!([array, task, "my sweep", 1, {"report": 1}])
        );
        assert_eq!(run["command"][2], format!("task{task}"));
        assert!(
            (began..=ended).contains(&run["started"].as_i64().unwrap()),
            "{run}"
        );
    }
    let started = &listed["runs"][1]["started"];
    let date = user
        .sh(&format!("TZ=UTC-9 date -d @{started} '+%F %R'"))
        .stdout;
    let line = format!("{array}_2.0 my sweep {} 1 report", date.trim());
    shows(
        &user.sh("TZ=UTC-9 slurm-nsys list sweep").exits(0),
        &[&line],
    );

    let second = summary(&user, &format!("{array}_2"))
        .exits(0)
        .complains("slurm-nsys: chose sweep/nsys-");
    shows(
        &second,
        &[&format!("Job {array}_2.0 (my sweep), "), ": ranges 1 task2"],
    );
    for (argument, choice) in [
        ("", "newest of 3 runs here"),
        ("sweep", "newest of 3 runs below sweep"),
    ] {
        shows(
            &summary(&user, argument).exits(0).complains(choice),
            &[": ranges 1 task3"],
        );
    }
    shows(
        &summary(&user, "sweep/*").exits(0),
        &["These reports are of 3 different runs"],
    );
    summary(&user, "sweep/* --csv")
        .exits(0)
        .complains("3 different runs");
    user.sh(&format!("slurm-nsys diff {array}_3"))
        .exits(1)
        .complains("is itself the newest run");
    for command in ["convert", "timeline"] {
        user.sh(&format!("slurm-nsys {command} {array}_1"))
            .exits(0)
            .complains("ranges 1 task1");
    }
    shows(
        &user.sh("slurm-nsys diff").exits(0),
        &[&format!("Job {array}_2.0"), &format!("Job {array}_3.0")],
    );
}

#[test]
fn a_mended_straggler_is_confirmed_and_the_reverse_fails_a_check() {
    let user = User::new();
    let before = Run::new(Program::Mpi("allreduce", true), 2, 150, &[]);
    user.write("before.json", before.summarise(&user, "").to_string());
    user.sh("mv out slow").exits(0);
    Run {
        lost_ms: 0,
        iterations: 24,
        ..before
    }
    .summarise(&user, "");
    let diff =
        |arguments: &str| user.sh(&format!("TMPDIR=$PWD/scratch slurm-nsys diff {arguments}"));

    let mended = diff("before.json out --fail-above 5%").exits(0);
    shows(
        &mended,
        &[
            "An iteration of `step` went from",
            "% less time.",
            "Went: Rank 2",
        ],
    );
    let reverse = diff("out slow --json --fail-above 20")
        .exits(1)
        .complains("slower by more than the 20%");
    let reverse: Value = serde_json::from_str(&reverse.stdout).unwrap();
    let compute = list(&reverse["parts"])
        .iter()
        .find(|part| part["name"] == "compute")
        .unwrap();
    assert_eq!(
        json!([compute["worker"], compute["most"]["verdict"]]),
        json!(["rank 2", "slower"])
    );
    diff("out slow --fail-above 1000").exits(0);
    diff("out slow --fail-above=-1").exits(2);

    // Both nodes have this machine's clock. nsys 2022.4 does not tell MPI's communicators.
    let timeline = user
        .sh("TMPDIR=$PWD/scratch slurm-nsys timeline slow -o slow.pftrace")
        .exits(0);
    shows(&timeline, &["slices of 4 workers", "the first node"]);
    let corrected = timeline
        .stdout
        .split_once("by up to ")
        .and_then(|(_, rest)| rest.split(' ').nth(1));
    assert!(
        corrected.is_none_or(|unit| ["ns.", "us."].contains(&unit)),
        "{timeline}"
    );
}
