//! `slurm-nsys selftest` on nodes with no GPU. Its GPU checks are in cuda/selftest.rs.

use crate::support::{
    PLUGSTACK, Selftest, Site, User, kernel_allows_samples, nsys_hangs_when_it_samples, wait_until,
};

const GPU_CHECKS: [&str; 6] = [
    "cuda-kernels",
    "cuda-copies",
    "cublas",
    "cuda-api-window",
    "cancel-keeps-kernels",
    "gpu-metrics",
];
/// Runs in an empty folder, which is also its TMPDIR.
const SELFTEST: &str = "mkdir -p empty; cd empty; TMPDIR=$PWD slurm-nsys selftest";

fn selftest(user: &User, arguments: &str, code: i32) -> Selftest {
    Selftest::of(
        user.sh(&format!("{SELFTEST} --json {arguments}"))
            .exits(code),
    )
}

#[test]
fn what_can_be_tried_passes_the_rest_is_skipped_and_nothing_is_left() {
    let user = User::new();
    let results = selftest(&user, "-- -w n2 --label", 0);
    let first = ["report", "nvtx", "cpu-samples"];
    assert_eq!(
        results.ids(),
        [&first[..], &GPU_CHECKS, &["node-restored"]].concat()
    );
    results
        .has("report", "passed", "")
        .has("nvtx", "passed", "All 10 ranges")
        .has("node-restored", "passed", "");
    if kernel_allows_samples() && !nsys_hangs_when_it_samples() {
        results.has("cpu-samples", "passed", "samples fell in");
    }
    for id in GPU_CHECKS {
        results
            .has(id, "skipped", "even without nsys: libcuda.so.1")
            .has(id, "skipped", "--gpus=1");
    }
    let (json, versions) = (&results.json, &results.json["versions"]);
    assert_eq!(
        (&json["format_version"], &json["node"]),
        (&1.into(), &"n2".into())
    );
    for (name, command) in [("slurm", "srun --version"), ("nsys", "nsys --version")] {
        assert_eq!(
            versions[name].as_str(),
            user.sh(command).stdout.split_whitespace().last()
        );
    }
    assert!(versions["driver"].is_null() && versions["gpu"].is_null() && json["folder"].is_null());
    user.sh("ls -A empty").prints("");
    wait_until("the job is given back", || {
        user.sh(&format!("squeue -hj {}", json["job"]))
            .stdout
            .is_empty()
    });
}

#[test]
fn inside_a_job_of_the_users_it_leaves_that_job_running() {
    let user = User::new();
    let script = "slurm-nsys selftest -- --nsys-sample=none >out && srun echo alive";
    user.sh(&format!("salloc -n1 sh -c '{script}'"))
        .exits(0)
        .prints("alive\n");
    let screen = user.read("out");
    assert!(
        screen.contains(": 3 passed, 0 failed, 7 skipped.\n"),
        "{screen}"
    );
    assert!(
        screen.contains("\nskipped  cpu-samples           The step did not sample."),
        "{screen}"
    );
}

#[test]
fn a_failure_names_its_cause_keeps_the_logs_and_passes_nothing_else() {
    let user = User::new();
    for (options, cause) in [
        ("--nsys-use=/no/nsys", "/no/nsys is not an executable file"),
        ("--partition=none", "Invalid partition name"),
    ] {
        let results = selftest(&user, &format!("-- {options}"), 1);
        results.has("report", "failed", cause);
        assert_eq!(
            (results.with("failed"), results.with("passed")),
            (vec!["report"], vec![])
        );
        user.sh(&format!("test -s {}/job.log", results.json["folder"]))
            .exits(0);
    }
}

#[test]
fn a_folder_that_the_node_does_not_share_is_named_as_the_cause() {
    let run = User::new()
        .sh("cd $(mktemp -d) && slurm-nsys selftest --json")
        .exits(1);
    Selftest::of(run).has("report", "failed", "does not see the selftest's folder");
}

#[test]
fn a_signal_withdraws_a_pending_job_and_ends_a_running_one() {
    for (options, log) in [("--begin=now+1hour", "job.log"), ("", "whole.log")] {
        let user = User::new();
        let name = user.folder.file_name().unwrap().display().to_string();
        let jobs = || user.sh(&format!("squeue -h --name={name}")).stdout;
        let run = user.start(&format!(
            "{SELFTEST} -- --job-name={name} {options} & echo $! >../pid; wait $!"
        ));
        let pid = user.await_line("pid");
        wait_until("the job is there", || {
            !jobs().is_empty() && user.sh(&format!("ls empty/*/{log}")).code == 0
        });
        user.sh(&format!("kill {pid}")).exits(0);
        run.finish().exits(143).prints("");
        user.sh("ls -A empty").prints("");
        wait_until("the job is gone", || jobs().is_empty());
    }
}

#[test]
fn a_folder_is_never_reused_and_only_a_kept_one_is_judged() {
    let user = User::new();
    user.sh("slurm-nsys selftest --keep .")
        .exits(1)
        .complains("--keep needs a new folder");
    user.sh("slurm-nsys selftest --judge .")
        .exits(1)
        .complains("name a folder that a selftest kept");
    user.sh("cd / && slurm-nsys selftest")
        .exits(1)
        .complains("a folder that you can write");
}

mod alone {
    use super::*;

    #[test]
    fn without_the_plugin_it_fails_and_with_it_an_exclusive_job_passes() {
        let mut site = Site::alone();
        let user = User::at(&site);
        selftest(&user, "-- --exclusive --nsys-sample=none", 0).has("nvtx", "passed", "");
        site.write(PLUGSTACK, "");
        selftest(&user, "", 1).has("report", "failed", "If srun has no --nsys");
    }
}
