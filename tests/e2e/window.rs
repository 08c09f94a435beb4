//! `--nsys-capture=time:` and `nvtx:`.

use crate::support::User;

#[test]
fn after_the_window_the_program_runs_on_and_its_status_is_the_tasks() {
    let user = User::new();
    user.build_ranges();
    // It goes on only once the report is there.
    let program = "./ranges 60; until ls nsys-*/*.nsys-rep >/dev/null 2>&1; do sleep 0.1; done; ./ranges 1; exit 42";
    let run = user.sh(&format!("srun --nsys-capture=time:0-2 sh -c '{program}'"));
    run.exits(42).prints("60 steps done\n1 steps done\n");
    let rank = user.only_rank();
    assert!((1..60).contains(&rank.ranges_named("compute")));
    assert_eq!(rank.manifest["exit"]["code"], 42);
}

#[test]
fn programs_that_start_during_and_after_the_window_all_work() {
    let script = "while [ ! -e nsys-*/rank0000.nsys-rep ] || ((++after < 200)); do /bin/true || exit; done; echo fine";
    let user = User::new();
    let run = user
        .sh(&format!("srun --nsys-capture=time:0-1 bash -c '{script}'"))
        .exits(0)
        .prints("fine\n");
    assert!(run.other_lines().is_empty(), "{run}");
    assert_eq!(user.reported(), [0]);
}

#[test]
fn after_the_window_signals_still_arrive() {
    let user = User::new();
    let program = "until ls nsys-*/*.nsys-rep >/dev/null 2>&1; do sleep 0.1; done; scancel -s USR1 $SLURM_JOB_ID; exec sleep 1000";
    user.sh(&format!("srun --nsys-capture=time:0-1 sh -c '{program}'"))
        .exits(138);
    assert_eq!(user.reported(), [0]);
}

#[test]
fn a_late_window_leaves_out_the_start() {
    let user = User::new();
    user.build_ranges();
    user.sh("srun --nsys-capture=time:2s- ./ranges 70").exits(0);
    assert!((1..70).contains(&user.only_rank().ranges_named("compute")));
}

#[test]
fn a_window_that_never_opened_is_reported() {
    let user = User::new();
    user.sh("srun --nsys-capture=time:1h-2h echo ran")
        .exits(0)
        .prints("ran\n")
        .says("the window was to open at 3600 s");
    assert_eq!(user.only_rank().text("outcome"), "no-report");
}

#[test]
fn each_nvtx_range_gives_a_numbered_report_and_the_program_runs_on() {
    let user = User::new();
    user.build_ranges();
    let program = r#"for n in 1 2 3; do ./ranges 1 "My Step"; sleep 2; done; exit 9"#;
    let run = user.sh(&format!(
        "srun --nsys=nvtx --nsys-sample=none --nsys-capture='nvtx:My Step' bash -c '{program}'"
    ));
    run.exits(9).prints(&"1 steps done\n".repeat(3));
    let rank = user.only_rank();
    assert_eq!(rank.manifest["files"].as_array().unwrap().len(), 3);
    let ranges = "select group_concat(text) from NVTX_EVENTS where text is not null";
    assert_eq!(
        [1, 2, 3].map(|number| rank.sql_of(number, ranges)),
        ["My Step"; 3]
    );
}

#[test]
#[ignore = "converts a hundred reports: make test-all"]
fn ranges_beyond_the_limit_are_not_captured_and_the_user_is_told() {
    let user = User::new();
    user.build_ranges();
    // The manifest holds this command too, so the pattern must not match itself.
    let program = "until grep -q lim[i]t nsys-*/*.json; do ./ranges 2; done >/dev/null; ./ranges 1";
    let run = user.sh(&format!(
        "srun --nsys=nvtx --nsys-sample=none --nsys-capture=nvtx:compute sh -c '{program}'"
    ));
    run.exits(0)
        .prints("1 steps done\n")
        .says("after 100 ranges");
    assert_eq!(
        user.only_rank().manifest["files"].as_array().unwrap().len(),
        100
    );
}

#[test]
fn each_kind_of_window_that_never_opened_is_reported_once_with_its_likely_reason() {
    let cases = [
        ("nvtx:Compute", "no NVTX range named 'Compute'"),
        ("manual", "reached this rank before the program ended"),
        ("cuda-api", "it takes CUDA tracing"),
    ];
    for (capture, reason) in cases {
        let user = User::new();
        user.build_ranges();
        user.sh(&format!("srun -N1 -n2 --nsys-capture={capture} ./ranges 1"))
            .exits(0)
            .says(reason);
        assert!(
            user.ranks()
                .iter()
                .all(|rank| rank.text("outcome") == "no-report" && !rank.scratch_exists())
        );
    }
}

#[test]
fn a_program_that_crashed_before_its_window_is_not_said_to_lack_one() {
    let cases = [
        (
            "nvtx:compute",
            "'compute' before the program was killed by SIGSEGV. The program may not have got that far",
        ),
        (
            "manual",
            "reached this rank before the program was killed by SIGSEGV",
        ),
        ("time:1h-", "the program was killed by SIGSEGV first"),
    ];
    for (capture, reason) in cases {
        let crash =
            format!("ulimit -c 0; srun --nsys=nvtx --nsys-capture={capture} sh -c 'kill -SEGV $$'");
        User::new()
            .sh(&crash)
            .exits(139)
            .says(reason)
            .never_says("spelling");
    }
}

#[test]
fn a_start_that_nsys_refused_is_not_taken_for_no_start() {
    let user = User::new();
    user.write(
        "wrapper",
        "#!/bin/sh\ncase $* in start*--session=*) echo busy; exit 1;; esac\nexec nsys \"$@\"\n",
    );
    let srun = "srun --nsys=nvtx --nsys-capture=manual --nsys-use=./wrapper";
    let run = user
        .sh(&format!("{srun} sh -c '! slurm-nsys start $SLURM_JOB_ID'"))
        .exits(0);
    run.says("never opened: nsys did not carry out slurm-nsys start");
}
