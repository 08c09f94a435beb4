//! Splits the end-to-end tests over clusters.
//!
//! A test that takes `Site::alone()` waits for all others in its cluster to end, and holds up all
//! later ones. So such tests run one at a time in clusters of their own, while the rest share one.

use crate::pool::Job;
use anyhow::{Context, Result, ensure};
use std::env;
use std::path::PathBuf;
use std::process::Command;

/// The modules whose tests take `Site::alone()`. A test that is missing here is only slower.
const EXCLUSIVE_MODULES: [&str; 8] = [
    "alone",
    "benchmark",
    "broker",
    "containers",
    "privileged",
    "processes",
    "site",
    "soak",
];
const SHARED_THREADS: usize = 6;
const MAX_EXCLUSIVE_CLUSTERS: usize = 3;
/// Fewer tests than this are not worth the start of another cluster.
const MIN_TESTS_PER_CLUSTER: usize = 4;

#[derive(clap::Args)]
pub struct Options {
    /// A flag for tests/cluster; repeat it for each flag
    #[arg(long = "cluster", value_name = "FLAG")]
    cluster_flags: Vec<String>,
    /// The test binary and its arguments
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

#[derive(Debug, PartialEq)]
struct Shard<'a> {
    tests: Vec<&'a str>,
    threads: usize,
}

/// Returns one job for each cluster.
pub fn jobs(options: &Options) -> Result<Vec<Job>> {
    let tree = env::var_os("SLURM_NSYS_TREE").context("start me as tests/parallel")?;
    let cluster = PathBuf::from(tree).join("tests/cluster");
    let tests = list_tests(&options.command)?;
    let job = |Shard { tests, threads }| {
        let mut command = Command::new(&cluster);
        command.args(&options.cluster_flags);
        command.args(["--root", "--carry", "--"]);
        command.arg(&options.command[0]);
        command.args(flags_without_filters(&options.command[1..]));
        command.arg("--exact").args(&tests);
        command.arg(format!("--test-threads={threads}"));
        let name = format!("{} tests, {threads} at a time", tests.len());
        Job {
            name,
            command,
            has_set_up: true,
        }
    };
    Ok(split(&tests).into_iter().map(job).collect())
}

/// The filters have been applied to the list. One that is a test's whole name would add that test
/// to every cluster.
fn flags_without_filters(arguments: &[String]) -> Vec<&String> {
    let is_flag = |word: &&String| word.starts_with('-') && !word.starts_with("--skip");
    arguments.iter().filter(is_flag).collect()
}

fn list_tests(command: &[String]) -> Result<Vec<String>> {
    let listing = Command::new(&command[0])
        .args(&command[1..])
        .arg("--list")
        .output()
        .with_context(|| format!("cannot start {}", command[0]))?;
    let complaint = String::from_utf8_lossy(&listing.stderr);
    ensure!(listing.status.success(), "{}", complaint.trim());
    let tests: Vec<String> = String::from_utf8_lossy(&listing.stdout)
        .lines()
        .filter_map(|line| Some(line.strip_suffix(": test")?.into()))
        .collect();
    ensure!(
        !tests.is_empty(),
        "no test matches: {}",
        command[1..].join(" ")
    );
    Ok(tests)
}

fn is_exclusive(test: &str) -> bool {
    let mut modules = test.rsplit("::").skip(1);
    modules.any(|module| EXCLUSIVE_MODULES.contains(&module))
}

fn split(tests: &[String]) -> Vec<Shard<'_>> {
    let (exclusive, shared): (Vec<&str>, Vec<&str>) = tests
        .iter()
        .map(String::as_str)
        .partition(|test| is_exclusive(test));
    let mut shards = vec![Shard {
        tests: shared,
        threads: SHARED_THREADS,
    }];
    // Beside the shared cluster, which keeps the cores busy, one more is enough.
    let clusters = if shards[0].tests.is_empty() {
        (exclusive.len() / MIN_TESTS_PER_CLUSTER).clamp(1, MAX_EXCLUSIVE_CLUSTERS)
    } else {
        1
    };
    // The tests are dealt out in turn, since neighbours take about equally long.
    shards.extend((0..clusters).map(|first| {
        Shard {
            tests: exclusive
                .iter()
                .copied()
                .skip(first)
                .step_by(clusters)
                .collect(),
            threads: 1,
        }
    }));
    shards.retain(|shard| !shard.tests.is_empty());
    shards
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_that_need_the_cluster_alone_do_not_share_one() {
        let tests = ["smoke::a", "smoke::alone::b", "site::c", "launch::site"].map(String::from);
        let shard = |tests: [&'static str; 2], threads| Shard {
            tests: tests.into(),
            threads,
        };
        assert_eq!(
            split(&tests),
            [
                shard(["smoke::a", "launch::site"], SHARED_THREADS),
                shard(["smoke::alone::b", "site::c"], 1)
            ]
        );
    }

    #[test]
    fn a_cluster_gets_the_callers_flags_but_not_its_filters() {
        let arguments = ["soak::short", "--skip", "a", "--skip=b", "--ignored"].map(String::from);
        assert_eq!(flags_without_filters(&arguments), ["--ignored"]);
    }

    #[test]
    fn every_test_runs_exactly_once_and_no_cluster_is_empty() {
        for (count, clusters) in [(1, 1), (7, 1), (8, 2), (13, 3), (115, 3)] {
            let tests: Vec<String> = (0..count).map(|n| format!("privileged::{n:03}")).collect();
            let shards = split(&tests);
            assert_eq!(shards.len(), clusters);
            let mut dealt: Vec<&str> = shards.into_iter().flat_map(|shard| shard.tests).collect();
            dealt.sort();
            assert_eq!(dealt, tests);
        }
    }
}
