//! Steps with and without slurm-nsys, by the clock.

use super::{interleaved, node};
use crate::support::{GpuNode, PLUGSTACK, mean_ratio};

/// In seconds.
#[derive(Clone, Copy, Default)]
struct Times {
    step: f64,
    /// The longest of the ranks.
    program: f64,
    /// From the last program's end to srun's.
    after: f64,
}

fn time(node: &GpuNode, srun: &str) -> Times {
    let script = format!(
        "rm -rf nsys-* typed*; began=$EPOCHREALTIME; {srun} && echo step $began $EPOCHREALTIME"
    );
    let run = node.user.sh(&script).exits(0);
    let spans = |name: &str| -> Vec<[f64; 2]> {
        let lines = run.stdout.split(name).skip(1);
        lines
            .map(|line| [0, 1].map(|at| line.split_whitespace().nth(at).unwrap().parse().unwrap()))
            .collect()
    };
    let ([began, ended], programs) = (spans("step ")[0], spans("program "));
    let most = |of: fn(&[f64; 2]) -> f64| programs.iter().map(of).fold(0.0, f64::max);
    Times {
        step: ended - began,
        program: most(|[from, to]| to - from),
        after: ended - most(|[_, to]| *to),
    }
}

/// `--nsys`; typed nsys with the flags that `--nsys` chose; and that with our two shortcuts as well.
fn three_ways(node: &GpuNode, ranks: u32, program: &str) -> [String; 3] {
    let (srun, ours) = (format!("srun -w n1 -n{ranks}"), "--nsys=nvtx,osrt");
    time(node, &format!("srun -w n1 {ours} ./many 1"));
    let rank = node.user.only_rank();
    let is_shared =
        |word: &&str| !word.starts_with("--session-new") && !word.starts_with("--output");
    let flags = rank
        .arguments()
        .into_iter()
        .filter(is_shared)
        .collect::<Vec<_>>()
        .join(" ");
    let typed = format!("nsys {flags} --output=typed%q{{SLURM_PROCID}}");
    let shortcuts = "NSYS_CONFIG_DIRECTIVES=UseLZ4HighCompression=false,LD_PRELOAD=/usr/libexec/slurm-nsys/libnsys_perf.so";
    [
        ours.into(),
        typed.clone(),
        format!("--export=ALL,{shortcuts} {typed}"),
    ]
    .map(|how| format!("{srun} {how} {program}"))
}

fn report<const N: usize>(what: &str, rounds: &[[Times; N]], base: usize, of: fn(&Times) -> f64) {
    let mean =
        |way: usize| rounds.iter().map(|round| of(&round[way])).sum::<f64>() / rounds.len() as f64;
    let ratio = mean_ratio(rounds.iter().map(|round| (of(&round[0]), of(&round[base]))));
    println!(
        "\n{what}: {ratio} ({:.3} s against {:.3} s, {} rounds)",
        mean(0),
        mean(base),
        rounds.len()
    );
}

#[test]
fn srun_true_with_the_plugin_beside_none() {
    let mut node = node();
    let line = std::fs::read_to_string(PLUGSTACK).unwrap();
    node.site.remember(PLUGSTACK);
    let pairs = interleaved::<_, 2>(1200, |way| {
        std::fs::write(PLUGSTACK, [&line, ""][way]).unwrap();
        time(&node, "srun -w n1 true").step
    });
    // Single ratios of so short a step scatter enough to bias their mean, so a round is the median of 20.
    let median = |round: &[[f64; 2]], way: usize| {
        let mut times: Vec<f64> = round.iter().map(|pair| pair[way]).collect();
        times.sort_by(f64::total_cmp);
        Times {
            step: times[times.len() / 2],
            ..Times::default()
        }
    };
    let rounds = pairs
        .chunks(20)
        .map(|round| [0, 1].map(|way| median(round, way)));
    report(
        "srun true, against no plugin",
        &rounds.collect::<Vec<_>>(),
        1,
        |times| times.step,
    );
}

#[test]
fn a_step_that_does_nothing_beside_typed_nsys() {
    let node = node();
    for (ranks, rounds) in [(1, 30), (16, 6)] {
        let ways = three_ways(&node, ranks, "./many 1");
        let rounds = interleaved::<_, 3>(rounds, |way| time(&node, &ways[way]));
        report(
            &format!("step of {ranks}, against typed nsys"),
            &rounds,
            1,
            |times| times.step,
        );
        report(
            &format!("step of {ranks}, against typed nsys with our shortcuts"),
            &rounds,
            2,
            |times| times.step,
        );
        report(
            &format!("after the program of {ranks}, against typed nsys"),
            &rounds,
            1,
            |times| times.after,
        );
    }
}

#[test]
fn a_program_that_computes_beside_typed_nsys() {
    let node = node();
    let ways = three_ways(&node, 1, "./many 1000 300000");
    let rounds = interleaved::<_, 2>(30, |way| time(&node, &ways[way]));
    report(
        "the program's own time, against typed nsys",
        &rounds,
        1,
        |times| times.program,
    );
}

#[test]
fn the_end_of_a_million_ranges_beside_typed_nsys() {
    let node = node();
    let ways = three_ways(&node, 1, "./many 1000000");
    let rounds = interleaved::<_, 2>(4, |way| time(&node, &ways[way]));
    report(
        "after a million ranges, against typed nsys",
        &rounds,
        1,
        |times| times.after,
    );
}

#[test]
fn the_end_of_two_million_ranges_with_later_beside_typed_nsys() {
    let node = node();
    let [ours, typed, _] = three_ways(&node, 1, "./many 2000000");
    let ways = [
        ours.replace("--nsys=", "--nsys-convert=later --nsys="),
        typed,
    ];
    let rounds = interleaved::<_, 2>(4, |way| time(&node, &ways[way]));
    report(
        "after two million ranges with later, against typed nsys",
        &rounds,
        1,
        |times| times.after,
    );
}
