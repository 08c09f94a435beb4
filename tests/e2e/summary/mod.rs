//! `slurm-nsys summary`, and the other commands that read runs.

mod accuracy;
mod benchmark;
mod exports;
mod findings;
mod forms;
mod oracle;
mod planted;
mod ranks;
mod runs;
mod sharing;
mod srun;

use crate::support::{Output, User};
use serde_json::Value;

/// Each test has a cache of its own, in `./scratch`.
const SUMMARY: &str = "mkdir -p scratch; TMPDIR=$PWD/scratch slurm-nsys summary";
const QUIET: &str = "--nsys=nvtx,osrt --nsys-sample=none";

fn summary(user: &User, arguments: &str) -> Output {
    user.sh(&format!("{SUMMARY} {arguments}"))
}

#[track_caller]
fn json(user: &User, arguments: &str, code: i32) -> Value {
    serde_json::from_str(
        &summary(user, &format!("--json {arguments}"))
            .exits(code)
            .stdout,
    )
    .unwrap()
}

/// Whatever way the lines are wrapped and the columns padded.
#[track_caller]
fn shows(output: &Output, texts: &[&str]) {
    let screen = output
        .stdout
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    for text in texts {
        assert_eq!(screen.matches(text).count(), 1, "{text:?}{output}");
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn rows<'a>(summary: &'a Value, table: &str) -> &'a [Value] {
    list(&summary["tables"])
        .iter()
        .find(|own| own["id"] == table)
        .map_or(&[], |table| list(&table["rows"]))
}

#[track_caller]
fn row<'a>(summary: &'a Value, table: &str, name: &str) -> &'a Value {
    rows(summary, table)
        .iter()
        .find(|row| row["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {summary}"))
}

fn states(summary: &Value) -> Vec<&str> {
    list(&summary["ranks"])
        .iter()
        .map(|rank| rank["state"].as_str().unwrap())
        .collect()
}

/// A user with the reports of a step in `./out`.
fn profiled(ranks: u32) -> User {
    let user = User::new();
    user.build_ranges();
    user.sh(&format!(
        "srun -n{ranks} {QUIET} --nsys-output=out ./ranges 2"
    ))
    .exits(0);
    user
}

/// Makes `NAME.sqlite` from the report of rank 0, with a GPU program's events. Gives its GPU's busy time.
fn fill(user: &User, name: &str, arguments: &str) -> i64 {
    let export = format!(
        "nsys export --quiet=true --type=sqlite --lazy=false -o {name}.sqlite out/rank0000.nsys-rep"
    );
    user.sh(&format!(
        "{export} >&2 && python3 fill_export.py {name}.sqlite {arguments}"
    ))
    .exits(0)
    .stdout
    .trim()
    .parse()
    .unwrap()
}
