//! After a kill or a failure, one true line stands where the user looks.

use crate::salvage::await_sweeper;
use crate::support::{User, wait_until};

const N: &str = "--nsys=nvtx --nsys-sample=none";

#[test]
fn mpi_abort_gets_one_line_whose_advice_works() {
    let user = User::new();
    let source = "#include <mpi.h>\n#include <unistd.h>\nint main() { int rank; MPI_Init(0, 0); MPI_Comm_rank(MPI_COMM_WORLD, &rank); \
        while (rank || access(\"go\", F_OK)) usleep(10000); MPI_Abort(MPI_COMM_WORLD, 3); }";
    user.write("abort.c", source);
    let srun = format!("srun --mpi=pmi2 -N2 -n4 {N}");
    let aborted = user.sh(&format!("mpicc -o abort abort.c; touch go; {srun} ./abort"));
    // Slurm 26.05 ends the step with SIGTERM, which leaves time for the reports.
    if aborted.stderr.contains("DUE TO TASK FAILURE") {
        aborted.never_says("without a finished report");
        assert_eq!(user.reported(), [0, 1, 2, 3]);
    } else {
        aborted.says("the likely cause is MPI_Abort");
    }
    await_sweeper(&user);

    let job = user.start(&format!(
        "rm -r go nsys-*; {srun} --nsys-capture=time:0-2 ./abort"
    ));
    wait_until("the windows are closed", || {
        user.sh(
            "ls nsys-*/*.nsys-rep | wc -l; grep -l '\"outcome\": \"report' nsys-*/*.json | wc -l",
        )
        .stdout
            == "4\n4\n"
    });
    user.write("go", "");
    job.finish().never_says("without a finished report");
}

#[test]
fn the_cancel_of_a_suspended_job_is_told_on_the_terminal_or_in_the_batch_output() {
    let step = format!(
        "srun -N2 -n4 {N} sh -c 'echo \\$SLURM_JOB_ID >ready\\$SLURM_PROCID; exec sleep 1000'"
    );
    for command in [
        format!("eval \"{step}\" 2>out"),
        format!("sbatch -Q --wait -N2 -n4 -o out --wrap \"{step}\""),
    ] {
        let user = User::new();
        let job = user.start(&command);
        let id = [0, 1, 2, 3].map(|rank| user.await_line(&format!("ready{rank}")))[0].clone();
        user.as_root(&format!("scontrol suspend {id}")).exits(0);
        wait_until("all ranks know", || {
            user.ranks()
                .iter()
                .all(|rank| rank.manifest["interruption"] == "suspended")
        });
        // slurmd stops the step two seconds after its SIGTSTP.
        user.sh(&format!("sleep 4; scancel {id}")).exits(0);
        job.finish();
        let ranks = await_sweeper(&user);
        let output = user.read("out");
        assert_eq!(
            output.matches("while it was suspended").count(),
            1,
            "{output}"
        );
        assert!(
            !ranks[0].manifest["warnings"]
                .to_string()
                .contains("scancel JOB")
        );
    }
}

#[test]
fn a_runner_that_is_killed_around_any_mkdir_leaves_no_scratch() {
    // The unknown flag makes the runner start over in a second scratch directory.
    let options = format!("{N} --nsys-args=--no-such-flag=1 --task-prolog=$PWD/await-strace");
    let await_strace = "#!/bin/sh\necho $SLURM_TASK_PID >pid\n\
        while grep -q 'TracerPid:.0$' /proc/$SLURM_TASK_PID/status; do sleep 0.05; done\n";
    let survives = |nth: &u32| {
        let user = User::new();
        user.write("await-strace", await_strace);
        let job = user.start(&format!(
            "chmod +x await-strace; mkdir tmp; TMPDIR=$PWD/tmp srun {options} true"
        ));
        let pid = user.await_line("pid");
        user.as_root(&format!(
            "strace -p {pid} -e trace=/^mkdir -e inject=/^mkdir:signal=KILL:when={nth}"
        ))
        .exits(0);
        let has_survived = job.finish().code == 0;
        wait_until("scratch is swept", || user.sh("rmdir tmp").code == 0);
        // A directory that was never made is not reported as lost.
        assert_eq!(user.sh("grep -rs 'was gone' nsys-*").stdout, "");
        has_survived
    };
    let first_survived = (1..30).find(survives);
    assert!(first_survived > Some(4), "{first_survived:?}");
}

#[test]
fn a_failure_of_every_rank_is_printed_once_and_recorded_for_each() {
    let user = User::new();
    let options = user.nsys_without_importer();
    user.sh(&format!("srun -N2 -n6 {options} ./ranges 1"))
        .exits(0)
        .says("no report");
    assert!(
        user.ranks()
            .iter()
            .all(|rank| rank.manifest["notices"][0]["code"] == "not-converted")
    );
    user.sh("ls -A nsys-* | grep '^[.]'").prints("");
    for mistake in ["--nsys-use=/no/nsys", "--nsys-ranks=9"] {
        user.sh(&format!("srun -N2 -n6 -K --nsys-strict {mistake} true"))
            .says("not starting the program");
    }
}

#[test]
fn no_command_panics_on_a_full_or_closed_output() {
    let user = User::new();
    user.sh(&format!("srun {N} --nsys-output=run true"))
        .exits(0);
    let commands = [
        "summary run",
        "summary --html page run",
        "convert run",
        "doctor",
        "status",
        "policy check",
        "policy explain --user user1",
        "stop 999999",
    ];
    for command in commands {
        for outputs in [">/dev/full 2>&1", ">&- 2>&-", "> >(:) 2>&1"] {
            let run = user.sh(&format!("rm -f page; slurm-nsys {command} {outputs}"));
            assert!([0, 1].contains(&run.code), "{run}");
        }
    }
    user.sh("slurm-nsys policy check >/dev/full")
        .exits(1)
        .complains("No space left");
}
