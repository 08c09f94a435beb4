//! `make bench`: the summary beside `nsys stats` and `nsys recipe`, and its memory.

use super::planted::{Program, Run};
use super::{fill, profiled};
use crate::support::{User, mean_ratio};
use slurm_nsys_findings_tests::Job;

const ROUNDS: usize = 10;
/// Prints seconds and peak KiB. The peak is never below that of this launcher.
const METER: &str = "import os, sys, time
began = time.perf_counter()
silent = [(os.POSIX_SPAWN_OPEN, 1, '/dev/null', os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=silent), 0)
print(time.perf_counter() - began, usage.ru_maxrss)
sys.exit(status != 0)";
const TABLES: &str =
    "cuda_gpu_kern_sum,cuda_gpu_mem_time_sum,cuda_gpu_mem_size_sum,cuda_api_sum,nvtx_sum,osrt_sum";

fn measure(user: &User, command: &str) -> [f64; 2] {
    let output = user.sh(&format!("python3 -S meter.py {command}")).exits(0);
    let figures: Vec<f64> = output
        .stdout
        .split_whitespace()
        .map(|word| word.parse().unwrap())
        .collect();
    [figures[0], figures[1] / 1024.0]
}

#[test]
fn eight_exported_ranks_beside_nsys_stats_and_at_ten_times_the_events() {
    let user = profiled(1);
    user.write("meter.py", METER);
    let sets = [
        ("small", "200000"),
        ("large", "2000000"),
        ("small-mixed", "200000 shuffled"),
        ("large-mixed", "2000000 shuffled"),
    ];
    for (name, events) in sets {
        fill(&user, name, &format!("0 {events}"));
        user.sh(&format!(
            "mkdir {name}; for n in $(seq 8); do ln {name}.sqlite {name}/$n.sqlite; done"
        ))
        .exits(0);
    }
    // It gets as many CPUs as the summary takes.
    let stats = format!(
        "sh -c 'ls small/* | xargs -n1 -P$(($(nproc) < 8 ? $(nproc) : 8)) nsys stats --report {TABLES}'"
    );
    let commands: Vec<String> = sets
        .iter()
        .map(|(name, _)| format!("slurm-nsys summary {name}"))
        .chain([stats])
        .collect();
    let rounds: Vec<Vec<[f64; 2]>> = (0..ROUNDS)
        .map(|_| {
            commands
                .iter()
                .map(|command| measure(&user, command))
                .collect()
        })
        .collect();

    let ratio =
        |a: usize, b: usize| mean_ratio(rounds.iter().map(|round| (round[a][0], round[b][0])));
    println!("\nsummary: {} times as fast as nsys stats", ratio(4, 0));
    println!(
        "summary: {} times as fast with kernels out of order",
        ratio(4, 2)
    );
    println!(
        "summary: at ten times the events, {} times the time; {} out of order",
        ratio(1, 0),
        ratio(3, 2)
    );
    for (which, name) in sets
        .iter()
        .map(|(name, _)| *name)
        .chain(["nsys stats"])
        .enumerate()
    {
        let seconds = rounds.iter().map(|round| round[which][0]).sum::<f64>() / ROUNDS as f64;
        let peak = rounds
            .iter()
            .map(|round| round[which][1])
            .fold(0.0, f64::max);
        println!("{name}: {seconds:.2} s, at most {peak:.0} MiB");
    }
}

#[test]
fn a_thousand_ranks_fit_in_memory() {
    let user = profiled(1);
    user.write("meter.py", METER);
    fill(&user, "mixed", "0 200000");
    // Each iteration has 10 events. So many fill all the rounds that a worker may have.
    let directory = user.folder.join("loop");
    user.sh("mkdir loop").exits(0);
    Job {
        workers: 1,
        iterations: 20_000,
        ..Job::default()
    }
    .write(&directory, None);
    for file in ["mixed.sqlite", "loop/rank0.sqlite"] {
        user.sh(&format!("rm -rf all; mkdir all; cp {file} one; for n in $(seq 1024); do ln one all/$n.sqlite; done; rm one")).exits(0);
        let [seconds, peak] = measure(&user, "slurm-nsys summary all --html page.html");
        println!("\nsummary: 1,024 ranks of {file}: {seconds:.0} s, at most {peak:.0} MiB");
    }
}

/// Profiles a program that makes so many NVTX ranges, into `./out`.
fn with_ranges(ranks: u32, ranges: u32) -> User {
    let user = User::new();
    user.write("meter.py", METER);
    user.write("many.c", include_str!("../../programs/many.c"));
    user.build("many");
    let srun = "srun --nsys=nvtx --nsys-sample=none --nsys-output=out";
    user.sh(&format!("{srun} -n{ranks} ./many {ranges}"))
        .exits(0);
    user
}

#[test]
fn a_step_of_two_tasks_beside_one_and_the_merge_of_a_thousand_ranks() {
    const REPORTS: usize = 8;
    let user = with_ranges(1, 2_000_000);
    let links = |from: &str, count: usize, ending: &str| {
        format!(
            "rm -rf all; mkdir all; for n in $(seq {count}); do ln {from} all/$n.{ending}; done"
        )
    };
    user.sh(&links("out/rank0000.nsys-rep", REPORTS, "nsys-rep"))
        .exits(0);
    let seconds = |arguments: &str| {
        user.sh("rm -rf scratch; mkdir scratch").exits(0);
        measure(
            &user,
            &format!("env TMPDIR=$PWD/scratch slurm-nsys summary all {arguments}"),
        )
    };
    let afresh = |tasks: u32| {
        user.sh("rm -rf all/.nsys-work-*").exits(0);
        seconds(&format!("--srun=-n{tasks}"))[0]
    };
    let rounds = Vec::from_iter((0..4).map(|_| (afresh(2), afresh(1))));
    let each = rounds.iter().map(|(_, one)| one).sum::<f64>() / (rounds.len() * REPORTS) as f64;
    let size = user.folder.join("all/1.nsys-rep").metadata().unwrap().len() as f64 / 1e6;
    println!(
        "\n--srun: two tasks take {} of one task's time",
        mean_ratio(rounds.into_iter())
    );
    println!("--srun: a report of 2 million events and {size:.1} MB takes {each:.2} s");

    // So many iterations make a digest as large as one can be, whatever the number of events.
    user.sh("mkdir loop").exits(0);
    Job {
        workers: 1,
        iterations: 1024,
        ..Job::default()
    }
    .write(&user.folder.join("loop"), None);
    user.sh("cp loop/rank0.sqlite one").exits(0);
    for ranks in [1024, 4096] {
        user.sh(&links("one", ranks, "sqlite")).exits(0);
        seconds("--srun=-n2");
        let [merge, peak] = seconds("--srun --jobs 1");
        let share = 100.0 * merge / (each * ranks as f64);
        println!(
            "--srun: the merge of {ranks} ranks takes {merge:.1} s and {peak:.0} MiB, {share:.2}% of their work"
        );
    }
}

#[test]
fn a_timeline_at_ten_times_the_events() {
    let user = profiled(1);
    user.write("meter.py", METER);
    for (name, events) in [("small", 400_000), ("large", 4_000_000)] {
        fill(&user, name, &format!("0 {events}"));
        let [seconds, peak] = measure(&user, &format!("slurm-nsys timeline {name}.sqlite"));
        let size = |file: &str| user.folder.join(file).metadata().unwrap().len() as f64 / 1e6;
        let (export, trace) = (size(&format!("{name}.sqlite")), size("timeline.pftrace"));
        println!(
            "\ntimeline: {events} events in {export:.0} MB: {seconds:.1} s, at most {peak:.0} MiB, {trace:.0} MB written"
        );
    }
}

/// `make bench-recipes` runs this, since the recipes need nsys 2026.1 and pandas.
mod recipes {
    use super::*;

    #[test]
    fn two_reports_beside_mpi_sum_and_nvtx_pace() {
        let user = User::new();
        user.write("meter.py", METER);
        let run = Run {
            workers: 2,
            iterations: 20_000,
            work_ms: 0,
            ..Run::new(Program::Mpi("halo", true), 0, 0, &[])
        };
        run.summarise(&user, "");
        // Each side starts from the reports alone, with nothing cached.
        let fresh = "rm -rf in scratch result*; mkdir in scratch; cp out/*.nsys-rep in";
        let recipe = "timeout -k 5 300 nsys recipe";
        let theirs = |arguments: &str| {
            format!(
                "VIRTUAL_ENV=/opt/torch PATH=/opt/torch/bin:$PATH {recipe} {arguments} --input in --output result"
            )
        };
        let seconds = |command: &str| {
            user.sh(fresh).exits(0);
            measure(&user, &format!("env TMPDIR=$PWD/scratch {command}"))[0]
        };
        let commands = [
            theirs("mpi_sum"),
            theirs("nvtx_pace --name step"),
            "slurm-nsys summary in".into(),
        ];
        let rounds =
            Vec::from_iter((0..5).map(|_| commands.each_ref().map(|command| seconds(command))));
        for (recipe, name) in ["mpi_sum", "nvtx_pace"].iter().enumerate() {
            let ratio = mean_ratio(rounds.iter().map(|round| (round[recipe], round[2])));
            println!("summary: from reports, {ratio} times as fast as {name} alone");
        }
        println!("seconds in each round: {rounds:.2?}");
    }
}
