//! The memory and the CPU time of our own processes.

use super::{interleaved, node};
use crate::support::{GpuNode, mean_ratio};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

const RUNNER_AND_SHIM: [&str; 2] = ["slurm-nsys-task", "slurm-nsys-shim"];

fn listing(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

fn processes(names: &[&str]) -> Vec<PathBuf> {
    let is_named = |name: String| names.contains(&name.trim_end());
    listing("/proc".as_ref())
        .filter(|process| fs::read_to_string(process.join("comm")).is_ok_and(is_named))
        .collect()
}

/// For each of their threads, in milliseconds.
fn cpu_times(names: &[&str]) -> BTreeMap<PathBuf, f64> {
    let time = |thread: PathBuf| {
        let nanoseconds: f64 = fs::read_to_string(thread.join("schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse()
            .ok()?;
        Some((thread, nanoseconds / 1e6))
    };
    processes(names)
        .iter()
        .flat_map(|process| listing(&process.join("task")))
        .filter_map(time)
        .collect()
}

fn pss_in_kib(process: &Path) -> f64 {
    let text = fs::read_to_string(process.join("smaps_rollup")).unwrap();
    text.split_once("\nPss:")
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn runner_and_shim_while_they_wait() {
    let node = node();
    let (_, step) = node.start("waiting", "");
    std::thread::sleep(Duration::from_secs(1));
    let (seconds, total) = (30, || cpu_times(&RUNNER_AND_SHIM).values().sum::<f64>());
    let before = total();
    std::thread::sleep(Duration::from_secs(seconds));
    let (each_second, both) = (
        (total() - before) / seconds as f64,
        processes(&RUNNER_AND_SHIM),
    );
    assert_eq!(both.len(), 2);
    let memory = both.iter().map(|process| pss_in_kib(process)).sum::<f64>() / 1024.0;
    println!("\nrunner and shim: {memory:.2} MiB PSS, {each_second:.2} ms of CPU a second");
    node.finish("waiting", step).exits(0);
}

fn status_of(process: &Path, field: &str) -> Option<String> {
    let text = fs::read_to_string(process.join("status")).ok()?;
    Some(
        text.lines()
            .find_map(|line| line.strip_prefix(field))?
            .trim()
            .into(),
    )
}

/// For each rank, in milliseconds. A thread's time counts up to the last look that finds it.
///
/// A runner does much of its work just before it exits, and a look would catch more of that on a
/// crowded node. So slurmstepd is stopped, and the runners stay as zombies with their whole time.
fn own_work(node: &GpuNode, ranks: u32) -> f64 {
    let (mut seen, names) = (
        BTreeMap::new(),
        [&RUNNER_AND_SHIM[..], &["prepare", "helper"]].concat(),
    );
    std::thread::scope(|scope| {
        let script = format!("rm -rf nsys-*; srun -w n1 -O -n{ranks} --nsys=nvtx,osrt ./many 1");
        let step = node.user.start(&script);
        let step = scope.spawn(|| step.finish().exits(0));
        let mut watch_until = |is_done: &dyn Fn(Vec<PathBuf>) -> bool| loop {
            let is_last = step.is_finished() || is_done(processes(&RUNNER_AND_SHIM[..1]));
            seen.extend(cpu_times(&names));
            if is_last {
                break;
            }
            std::thread::sleep(Duration::from_millis(20));
        };
        watch_until(&|runners| runners.len() >= ranks as usize);
        // A runner's child has its name too, between fork and exec.
        let parents = processes(&RUNNER_AND_SHIM[..1])
            .into_iter()
            .filter_map(|runner| status_of(&runner, "PPid:"));
        let is_stepd = |pid: &String| {
            status_of(&Path::new("/proc").join(pid), "Name:")
                .is_some_and(|name| name == "slurmstepd")
        };
        let stepd = Pid::from_raw(parents.into_iter().find(is_stepd).unwrap().parse().unwrap());
        kill(stepd, Signal::SIGSTOP).unwrap();
        watch_until(&|runners| {
            runners.iter().all(|runner| {
                status_of(runner, "State:").is_none_or(|state| state.starts_with('Z'))
            })
        });
        kill(stepd, Signal::SIGCONT).unwrap();
        watch_until(&|_| false);
    });
    seen.values().sum::<f64>() / f64::from(ranks)
}

#[test]
fn our_own_work_for_64_ranks_beside_8() {
    let node = node();
    let rounds = interleaved::<_, 2>(12, |way| own_work(&node, [64, 8][way]));
    let [many, few] =
        [0, 1].map(|way| rounds.iter().map(|round| round[way]).sum::<f64>() / rounds.len() as f64);
    let ratio = mean_ratio(rounds.iter().map(|[many, few]| (*many, *few)));
    println!(
        "\nour CPU time for each of 64 ranks, against 8: {ratio} ({many:.1} ms against {few:.1} ms)"
    );
}
