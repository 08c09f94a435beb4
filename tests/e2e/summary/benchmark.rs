//! `make bench`: the summary beside `nsys stats`.

use super::{fill, profiled};
use crate::support::{User, mean_ratio};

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
