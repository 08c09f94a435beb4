//! The findings on real programs. `tests/findings` has the cases that need a GPU's rows.

use super::planted::{Program, Run};
use super::{json, list, row, shows, summary};
use crate::support::User;
use serde_json::{Value, json};

fn is_at_least(user: &User, year: u32) -> bool {
    let version = user
        .sh("nsys --version | grep -o ' 20[0-9][0-9]'")
        .exits(0)
        .stdout;
    version.trim().parse::<u32>().unwrap() >= year
}

fn worker_row<'a>(summary: &'a Value, table: &str, name: &str) -> Option<&'a Value> {
    let tables = list(&summary["worker_tables"])
        .iter()
        .filter(|own| own["id"] == table);
    tables
        .flat_map(|table| list(&table["rows"]))
        .find(|row| row["short_name"] == name)
}

#[test]
fn a_slow_mpi_rank_is_found_though_its_neighbours_wait_outside_the_collective() {
    let (user, run) = (
        User::new(),
        Run {
            iterations: 10,
            ..Run::new(Program::Mpi("halo", true), 2, 200, &[])
        },
    );
    let all = run.summarise(&user, "");
    let finding = run.is_found(&user, &all);
    assert_eq!(
        [
            &finding["kind"],
            &finding["range"],
            &all["slowest"]["label"]
        ],
        ["late_rank", "compute", "2"]
    );
    let calls = ["MPI_Sendrecv", "MPI_Allreduce"].map(|name| row(&all, "mpi", name));
    assert_eq!(calls.map(|row| &row["count"]), [40; 2]);
    // nsys 2022.4 records no sizes.
    if is_at_least(&user, 2023) {
        assert_eq!(calls.map(|row| &row["bytes"]), [40 * 2048, 40 * 64]);
    }

    let narrowed = json(&user, "out --iterations 3-5", 0);
    assert_eq!(row(&narrowed, "nvtx", "compute")["count"], 12);
    // On a busy machine, three iterations are too few for a verdict.
    summary(&user, "out --html page.html").exits(0);
    assert!(user.read("page.html").contains("holds the job up"));
    summary(&user, "out --from 2 --to 1").exits(2);
    summary(&user, "out --iteration none")
        .exits(1)
        .complains("no worker has a range named");
}

#[test]
fn under_mpirun_each_rank_is_a_worker_and_its_stall_has_its_iteration() {
    let (user, run) = (
        User::new(),
        Run {
            iterations: 8,
            ..Run::new(Program::Mpirun, 1, 2500, &[5])
        },
    );
    if !is_at_least(&user, 2023) {
        return assert_eq!(list(&run.summarise(&user, "")["workers"]).len(), 4);
    }
    let all = run.summarise(&user, "");
    let finding = run.is_found(&user, &all);
    assert_eq!(
        (&finding["kind"], &finding["iterations"]),
        (&json!("slow_iteration"), &json!([5]))
    );
}

#[test]
fn the_rank_that_hangs_is_named_when_the_window_closes() {
    let (user, run) = (
        User::new(),
        Run {
            iterations: 4,
            workers: 3,
            ..Run::new(Program::Mpi("allreduce", true), 2, 16_000, &[3])
        },
    );
    let all = run.summarise(&user, "--nsys-capture=time:0-14");
    let finding = run.is_found(&user, &all);
    assert_eq!(
        [
            &finding["kind"],
            &finding["range"],
            &all["slowest"]["label"]
        ],
        ["stuck", "compute", "2"]
    );
    assert_eq!(all["warnings"], json!([]));
}

#[test]
fn a_balanced_mpi_run_blames_nobody_and_has_no_warning() {
    Run {
        workers: 2,
        work_ms: 200,
        ..Run::new(Program::Mpi("allreduce", true), 0, 0, &[])
    }
    .blames_nobody(&User::new());
}

/// `make torch` runs these.
mod torch {
    use super::*;

    #[test]
    fn the_stalls_of_a_ddp_worker_are_found_under_srun_and_torchrun() {
        for program in [Program::Ddp("forward"), Program::Torchrun("forward")] {
            let (user, run) = (User::new(), Run::new(program, 1, 1500, &[7, 13]));
            let all = run.summarise(&user, "");
            let finding = run.is_found(&user, &all);
            assert_eq!(
                (&finding["range"], &finding["iterations"]),
                (&json!("forward"), &json!([7, 13]))
            );
        }
    }

    #[test]
    fn a_balanced_ddp_run_blames_nobody_and_has_no_warning() {
        Run {
            workers: 2,
            work_ms: 200,
            ..Run::new(Program::Ddp("forward"), 0, 0, &[])
        }
        .blames_nobody(&User::new());
    }

    #[test]
    fn data_loaders_are_no_workers() {
        let (user, run) = (
            User::new(),
            Run {
                workers: 2,
                ..Run::new(Program::Ddp("data"), 1, 200, &[])
            },
        );
        let all = run.summarise(&user, "--nsys-args=--trace-fork-before-exec=true");
        assert_eq!(run.is_found(&user, &all)["range"], "data");
        assert_eq!(
            worker_row(&all, "nvtx", "collate (auxiliary processes)").unwrap()["count"],
            32
        );
    }

    /// `make test-all` runs this on the earlier releases too.
    #[test]
    fn python_is_sampled_and_its_forked_children_survive_on_any_nsys() {
        let user = User::new();
        user.write("fork.py", "import os, time\ndef rest(): time.sleep(0.5)\nif os.fork() == 0: os._exit(0)\nrest()\nprint(os.wait()[1])\n");
        let run = user.sh("srun --nsys=nvtx --nsys-python --nsys-sample=none --nsys-output=out /opt/torch/bin/python fork.py").prints("0\n");
        assert_eq!(
            run.stderr.contains("not tracing forked children"),
            !is_at_least(&user, 2026)
        );
        let has_stacks = is_at_least(&user, 2025);
        shows(
            &summary(&user, "out"),
            &[if has_stacks {
                "rest (fork.py)"
            } else {
                "the export lacks the stacks of the Python samples"
            }],
        );
    }
}
