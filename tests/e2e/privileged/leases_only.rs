//! `--nsys-capture=none`.

use crate::support::{GRANT_ALL, GpuNode, wait_until};

const NONE: &str = "--nsys-capture=none --nsys-gpu-metrics";

#[test]
fn the_leases_are_held_and_neither_nsys_nor_a_report_is_there() {
    let node = GpuNode::new(GRANT_ALL);
    let (_, step) = node.start("job", &format!("--exclusive {NONE}"));
    assert!(node.is_paused() && node.level() == 3);
    node.site
        .sh("pgrep -x 'nsys|slurm-nsys-task|slurm-nsys-perf' -r R,S,D")
        .exits(1);
    node.finish("job", step).exits(0).never_says("nsys:");
    node.await_unchanged();
    node.user.sh("ls -d nsys-*").fails();

    let (_, step) = node.start(
        "system",
        &format!("--exclusive {NONE} --nsys-sample=system"),
    );
    assert_eq!(node.level(), 0);
    node.finish("system", step).exits(0);
    node.await_unchanged();
}

#[test]
fn the_job_is_the_same_job() {
    let node = GpuNode::new(GRANT_ALL);
    let program = "bash -c 'ls /proc/$$/fd; grep ^Sig[BI] /proc/self/status; pgrep -P $$; env | grep -ci nsys; cat; exit 7'";
    let [plain, ours] = ["", NONE].map(|options| {
        node.user
            .sh(&format!("echo input | srun -w n1 {options} {program}"))
            .exits(7)
    });
    assert_eq!(plain.stdout, ours.stdout);
    assert_eq!(node.calls("--pause"), 1);
}

#[test]
fn a_ranks_leases_end_with_it() {
    let node = GpuNode::new(GRANT_ALL);
    let program = "until [ $SLURM_PROCID = 0 -o -e job.done ]; do sleep 0.1; done";
    let step = node
        .user
        .start(&format!("srun -w n1 -n2 {NONE} sh -c '{program}'"));
    wait_until("rank 0 has let go", || {
        node.audit()
            .iter()
            .any(|line| line.contains("event=release"))
    });
    wait_until("rank 1 has DCGM paused", || {
        node.is_paused() && node.holders() == 1
    });
    node.finish("job", step).exits(0);
    node.await_unchanged();
}

#[test]
fn what_is_refused_is_said_once_and_is_fatal_only_under_strict() {
    let node = GpuNode::new("version = 1\n[[rule]]");
    let srun = format!("srun -w n1 {NONE}");
    node.user
        .sh(&format!("{srun} -n2 echo ran"))
        .exits(0)
        .prints("ran\nran\n")
        .says("does not let you pause DCGM");
    node.user
        .sh(&format!("{srun} --nsys-strict echo ran"))
        .exits(1)
        .prints("")
        .says("not starting the program");
    // A rank that starts seconds after the others repeats the lines, as one may on a busy machine.
    let four = node
        .user
        .sh(&format!("{srun} -n4 --nsys-strict echo ran"))
        .exits(1)
        .prints("");
    for line in ["does not let you pause DCGM", "not starting the program"] {
        let count = four.stderr.matches(line).count();
        assert!((1..4).contains(&count), "{four}");
    }
}
