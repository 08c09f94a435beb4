//! `make accuracy`: how often the summary blames the right worker, a wrong one, or none.

use super::planted::{Program, Run, blamed};
use super::{json, profiled};
use crate::support::User;
use slurm_nsys_findings_tests::Job;

const MPI_RUNS: u64 = 30;
const DDP_RUNS: u64 = 12;
const SIMULATED_RUNS: u64 = 60;

/// The verdicts on the runs with a fault, and the number of balanced runs with a blamed worker.
#[derive(Debug, Default)]
struct Score {
    runs: u64,
    right: u64,
    wrong: u64,
    blamed_in_balance: u64,
}

impl Score {
    /// `verdicts` tells for each blamed worker whether it is the slow one.
    fn add(&mut self, has_fault: bool, verdicts: &[bool], describe: impl Fn() -> String) {
        let is_right = has_fault && !verdicts.is_empty() && !verdicts.contains(&false);
        self.runs += u64::from(has_fault);
        self.right += u64::from(is_right);
        self.wrong += u64::from(has_fault && verdicts.contains(&false));
        self.blamed_in_balance += u64::from(!has_fault && !verdicts.is_empty());
        if !is_right && (has_fault || !verdicts.is_empty()) {
            println!("{}", describe());
        }
    }
}

/// Draws a run whose fault, if it has one, costs 10% to 40% of its loop.
fn draw(program: Program, has_fault: bool, random: &mut fastrand::Rng) -> Run {
    let (workers, iterations, work_ms) = (
        random.choice([2, 4, 4]).unwrap(),
        random.u32(15..30),
        random.u32(40..90),
    );
    let count = random.choice([0, 0, 1, 2]).unwrap();
    let stalls = random.choose_multiple(2..iterations - 1, count);
    // Ranks that share two cores need up to 30 ms for their communication.
    let (share, loop_ms) = (
        0.1 + 0.3 * random.f64().powi(2),
        f64::from(iterations * (work_ms + 30)),
    );
    let lost_ms = loop_ms * share
        / (1.0 - share)
        / if count == 0 {
            iterations.into()
        } else {
            count as f64
        };
    Run {
        program,
        workers,
        iterations,
        work_ms,
        slow: random.u32(..workers),
        lost_ms: if has_fault { lost_ms as u32 } else { 0 },
        stalls,
    }
}

fn real(user: &User, runs: u64, programs: &[Program], random: &mut fastrand::Rng) -> Score {
    let mut score = Score::default();
    for (program, has_fault) in programs
        .iter()
        .cycle()
        .take(runs as usize)
        .flat_map(|program| [(*program, true), (*program, false)])
    {
        let run = draw(program, has_fault, random);
        let summary = run.summarise(user, "");
        let verdicts = Vec::from_iter(
            blamed(&summary)
                .into_iter()
                .map(|worker| run.is_slow(user, worker)),
        );
        score.add(has_fault, &verdicts, || {
            format!("{run:?}: {}", summary["findings"])
        });
    }
    score
}

fn simulated(user: &User, first_seed: u64) -> Score {
    user.sh(
        "nsys export --quiet=true --type=sqlite --lazy=false -o template out/rank0000.nsys-rep",
    )
    .exits(0);
    let mut score = Score::default();
    for seed in first_seed..first_seed + 2 * SIMULATED_RUNS {
        let job = Job::random(seed, seed % 2 == 0);
        user.sh("rm -rf simulated; mkdir simulated").exits(0);
        job.write(
            &user.folder.join("simulated"),
            Some(&user.folder.join("template")),
        );
        let summary = json(user, "simulated", 0);
        let is_slow = |worker: &serde_json::Value| {
            job.faults
                .iter()
                .any(|fault| worker["rank_index"] == fault.workers[0])
        };
        let verdicts = Vec::from_iter(blamed(&summary).into_iter().map(is_slow));
        score.add(!job.faults.is_empty(), &verdicts, || {
            format!("{job:?}: {}", summary["findings"])
        });
    }
    score
}

#[test]
fn benchmark_of_planted_faults_and_balanced_runs() {
    let seed = std::env::var("ACCURACY_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (user, mut random) = (profiled(1), fastrand::Rng::with_seed(seed));
    let mpi = [
        Program::Mpi("allreduce", true),
        Program::Mpi("halo", false),
        Program::Mpi("split", true),
        Program::Mpi("allreduce", false),
        Program::Mpi("ring", true),
        Program::Mpirun,
    ];
    let ddp = ["forward", "data", "optimizer"]
        .map(|phase| [Program::Ddp(phase), Program::Torchrun(phase)])
        .concat();
    let scores = [
        ("simulated NCCL", simulated(&user, seed * 1000)),
        ("MPI", real(&user, MPI_RUNS, &mpi, &mut random)),
        ("DDP on gloo", real(&user, DDP_RUNS, &ddp, &mut random)),
    ];
    for (name, score) in &scores {
        println!("seed {seed}, {name}: {score:?}");
    }
    let sum = |part: fn(&Score) -> u64| scores.iter().map(|(_, score)| part(score)).sum::<u64>();
    let runs = sum(|score| score.runs);
    assert!(100 * sum(|score| score.right) >= 95 * runs && sum(|score| score.wrong) == 0);
    assert!(100 * sum(|score| score.blamed_in_balance) <= 2 * runs);
}
