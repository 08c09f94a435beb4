//! Compares the nodes with how they were before the run. Nothing is reaped or restored first,
//! except for a nvidia-persistenced that was kept for other jobs.

use super::processes;
use crate::support::{GpuNode, HELPER, changes_on, names_in};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

const NODES: [&str; 2] = ["n1", "n2"];
/// Scratch, the steps' records and the leases.
const FOLDERS: [&str; 3] = ["tmp", "run/steps", "run/leases-1"];
/// A helper's undo and a slurmstepd can outlast their job.
const GRACE: Duration = Duration::from_secs(30);

pub struct Nodes {
    before: BTreeSet<String>,
}

pub fn changes() -> Vec<String> {
    NODES.into_iter().flat_map(changes_on).collect()
}

fn inventory() -> BTreeSet<String> {
    let folders = NODES
        .iter()
        .flat_map(|node| FOLDERS.map(|folder| format!("/nodes/{node}/{folder}")));
    let files = folders.chain(["/dev/shm".into()]).flat_map(|folder| {
        names_in(&folder)
            .into_iter()
            .map(move |name| format!("the file {folder}/{name}"))
    });
    let processes = processes::all()
        .into_iter()
        .map(|process| format!("process {}, {}", process.pid, process.name));
    files.chain(processes).collect()
}

impl Nodes {
    pub fn before() -> Nodes {
        assert_eq!(changes(), [""; 0], "an earlier test left the nodes changed");
        Nodes {
            before: inventory(),
        }
    }

    pub fn leftovers(&self, node: &GpuNode) -> Vec<String> {
        let deadline = Instant::now() + GRACE;
        loop {
            for name in NODES {
                let entries = names_in(&format!("/nodes/{name}/run/leases-1"));
                let is_kept = |entry: &String| {
                    entry.starts_with("kept-persistenced") || entry.starts_with("started")
                };
                if entries.len() > 1 && entries.iter().all(is_kept) {
                    node.site
                        .sh(&format!(
                            "nsenter -m -t $(cat /run/slurmd-{name}.pid) {HELPER} reap"
                        ))
                        .exits(0);
                }
            }
            let drained = node
                .site
                .sh("sinfo --noheader --list-reasons")
                .exits(0)
                .stdout;
            let mut left: Vec<String> = inventory().difference(&self.before).cloned().collect();
            left.extend(
                changes()
                    .iter()
                    .map(|change| format!("the change {change}")),
            );
            left.extend(
                drained
                    .lines()
                    .map(|line| format!("a drained node: {line}")),
            );
            if left.is_empty() || Instant::now() > deadline {
                return left
                    .iter()
                    .map(|thing| format!("left behind: {thing}"))
                    .collect();
            }
            std::thread::sleep(Duration::from_millis(500));
        }
    }
}
