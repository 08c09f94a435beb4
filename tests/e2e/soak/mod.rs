//! Two users run many steps at once, with random options and disturbances. Each step is judged
//! when it ends, and the nodes when all have.
//!
//! `SOAK_SEED` sets the seed, and `SOAK_STEP` runs that step alone. A seed fixes the options, the
//! disturbances and their delays, but not how the steps interleave.

mod disturb;
mod nodes;
mod plan;
mod play;
mod processes;
mod stuck;
mod verdict;

use crate::support::{GpuNode, User};
use nodes::Nodes;
use plan::Plan;
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

const AT_A_TIME: usize = 8;

/// user1 samples through the broker, and user2 only where it has the whole node.
const POLICY: &str = "version = 1
[dcgm]
stop_units = ['nvidia-dcgm-exporter.service']
[[rule]]
groups = ['profilers']
persistenced = true
dcgm_pause = 'always'
perf_job_level = 1
[[rule]]
persistenced = true
dcgm_pause = 'exclusive'
perf_node_level = 2
";

#[test]
fn short() {
    soak(number_in("SOAK_SEED").unwrap_or(1), plan::ROUND);
}

#[test]
fn short_with_each_command_stuck() {
    stuck::each_command();
}

#[test]
#[ignore = "runs 200 steps: make soak"]
fn full() {
    soak(
        number_in("SOAK_SEED").unwrap_or_else(|| fastrand::u32(..).into()),
        200,
    );
}

fn number_in(variable: &str) -> Option<u64> {
    let text = std::env::var(variable)
        .ok()
        .filter(|text| !text.is_empty())?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{variable} must be a number, not {text:?}")),
    )
}

/// What the steps came to.
#[derive(Default)]
struct Tally {
    counts: BTreeMap<String, usize>,
    failures: Vec<String>,
}

fn soak(seed: u64, steps: usize) {
    println!("SOAK_SEED={seed}");
    let mut plans = plan::draw(seed, steps);
    let only = number_in("SOAK_STEP");
    plans.retain(|plan| only.is_none_or(|number| plan.number as u64 == number));
    assert!(!plans.is_empty(), "SOAK_STEP must be below {steps}");

    let mut node = GpuNode::new(POLICY);
    node.site.write("/nodes/n2/paranoid", "3\n");
    node.user
        .write("soak.c", include_str!("../../programs/soak.c"));
    node.user.build("soak");
    let nodes = Nodes::before();
    let (
        Tally {
            counts,
            mut failures,
        },
        changes,
    ) = run_all(&node, seed, &plans);
    println!("{counts:#?}\nchanges seen on the nodes: {changes:?}");

    failures.extend(nodes.leftovers(&node));
    if only.is_none() {
        let seen = |wanted: &&str| {
            changes
                .iter()
                .chain(counts.keys())
                .any(|seen| seen.starts_with(wanted))
        };
        let wanted = [
            "daemon-holds-",
            "dcgm-paused",
            "level 2",
            "lease perf_job_level",
            "hit by",
            "outcome report",
        ];
        failures.extend(
            wanted
                .iter()
                .filter(|one| !seen(one))
                .map(|one| format!("the run never saw {one:?}")),
        );
    }
    assert!(
        failures.is_empty(),
        "SOAK_SEED={seed} failed:\n{}",
        failures.join("\n")
    );
}

/// Also gives the changes that the nodes went through meanwhile.
fn run_all(node: &GpuNode, seed: u64, plans: &[Plan]) -> (Tally, BTreeSet<String>) {
    let (queue, tally, mut changes) = (
        Mutex::new(plans.iter()),
        Mutex::new(Tally::default()),
        BTreeSet::new(),
    );
    let program = std::fs::read(node.user.folder.join("soak")).unwrap();
    let next = || queue.lock().unwrap().next();
    let work = || {
        while let Some(plan) = next() {
            let result = catch_unwind(AssertUnwindSafe(|| {
                let user = User::named(&node.site, plan.user);
                user.write("soak", &program);
                verdict::judge(plan, &user, &play::play(plan, &user))
            }));
            let mut tally = tally.lock().unwrap();
            println!(
                "step {} {}: {plan}",
                plan.number,
                if result.is_ok() { "ok" } else { "FAILED" }
            );
            match result {
                Ok(facts) => {
                    for fact in facts {
                        *tally.counts.entry(fact).or_default() += 1;
                    }
                }
                Err(panic) => {
                    let why = panic
                        .downcast_ref::<String>()
                        .and_then(|text| text.lines().next())
                        .unwrap_or_default();
                    tally.failures.push(format!(
                        "SOAK_SEED={seed} SOAK_STEP={}: {plan}\n    {why}",
                        plan.number
                    ));
                }
            }
        }
    };
    thread::scope(|scope| {
        let workers = [(); AT_A_TIME].map(|()| scope.spawn(work));
        let mut random = fastrand::Rng::with_seed(seed);
        while !workers.iter().all(|worker| worker.is_finished()) {
            changes.extend(nodes::changes());
            // One command or another is slow all the time, for about a second.
            if random.u32(..10) == 0 {
                node.clear_faults();
                node.set(
                    &format!("faults/{}", random.choice(stuck::CASES).unwrap().0),
                    "hold",
                );
            }
            thread::sleep(Duration::from_millis(100));
        }
        node.clear_faults();
    });
    (tally.into_inner().unwrap(), changes)
}
