//! Signals from Slurm reach the program, and do not reach nsys.

use crate::support::{Output, User, wait_until};
use std::fs;

/// Sends each signal to `signals.py`, and returns those that it got.
fn signals_received(user: &User, option: &str, signals: &[i32]) -> String {
    user.sh("rm -f ready got done").exits(0);
    let job = user.start(&format!("srun {option} python3 signals.py"));
    let step = user.await_line("ready");
    for signal in signals {
        user.sh(&format!("scancel -s {signal} {step}")).exits(0);
        let got = || fs::read_to_string(user.folder.join("got")).unwrap_or_default();
        wait_until(&format!("signal {signal} arrives"), || {
            got().lines().any(|line| line == signal.to_string())
        });
    }
    user.write("done", "");
    job.finish().exits(0);
    user.read("got")
}

#[test]
fn each_signal_that_can_be_caught_arrives_once_and_profiling_goes_on() {
    let user = User::new();
    let signals = [
        10, 12, 1, 2, 3, 6, 11, 13, 14, 15, 17, 18, 20, 23, 24, 28, 34, 40,
    ];
    let expected: String = signals.iter().map(|signal| format!("{signal}\n")).collect();
    assert_eq!(signals_received(&user, "", &signals), expected);
    assert_eq!(signals_received(&user, "--nsys", &signals), expected);
    assert_eq!(user.reported(), [0]);
}

#[test]
fn work_after_a_signal_is_in_the_report() {
    let user = User::new();
    user.build_ranges();
    let program =
        "trap './ranges 3; exit' USR1; echo $SLURM_JOB_ID >ready; while sleep 0.1; do :; done";
    user.write("job", format!("#!/bin/bash\n{program}\n"));
    let job = user.start("srun --nsys ./job");
    user.sh(&format!("scancel -s USR1 {}", user.await_line("ready")))
        .exits(0);
    job.finish().exits(0).prints("3 steps done\n");
    assert_eq!(user.only_rank().ranges_named("compute"), 3);
}

#[test]
fn on_scancel_a_slow_handler_finishes_and_the_report_is_written() {
    let user = User::new();
    let handler = "trap '' TERM; sleep 5; echo saved >checkpoint; exit 0";
    user.write(
        "job",
        format!(
            "#!/bin/bash\ntrap \"{handler}\" TERM\necho $SLURM_JOB_ID >ready\nsleep 1000 & wait\n"
        ),
    );
    let job = user.start("srun --nsys ./job");
    let id = user.await_line("ready");
    user.sh(&format!("scancel {id}")).exits(0);
    job.finish();
    wait_until("the job has gone", || {
        user.sh(&format!("squeue -hj {id}")).stdout.is_empty()
    });
    assert_eq!(user.read("checkpoint"), "saved\n");
    assert_eq!(user.reported(), [0]);
}

#[test]
fn a_stopped_step_goes_on_when_continued() {
    let user = User::new();
    let job = user.start("srun --nsys python3 signals.py");
    let step = user.await_line("ready");
    user.sh(&format!(
        "scancel -s STOP {step} && touch done && sleep 1 && ! ls nsys-*/*.nsys-rep"
    ))
    .exits(0);
    user.sh(&format!("scancel -s CONT {step}")).exits(0);
    job.finish().exits(0);
    assert_eq!(user.reported(), [0]);
}

#[test]
fn the_program_does_not_outlive_a_killed_runner() {
    let user = User::new();
    // Rank 1 keeps the step alive, so it is not Slurm that ends rank 0's program.
    let script =
        "if [ $SLURM_PROCID = 0 ]; then echo $$ >pid; kill -9 $SLURM_TASK_PID; exec sleep 1000; fi
        until [ -s pid ]; do sleep 0.1; done
        while grep -qs '^State:.[^Z]' /proc/$(cat pid)/status; do sleep 0.1; done; echo gone";
    user.write("job", format!("#!/bin/sh\n{script}\n"));
    user.sh("TMPDIR=$PWD srun -N1 -n2 --nsys-ranks=0 ./job")
        .exits(137)
        .prints("gone\n");
}

/// Writes `./logged`, which is the real nsys but for `stop`. For that it runs this script, in which
/// `is_alive` tells whether the program still runs.
fn on_stop(user: &User, script: &str) {
    let is_alive = "is_alive() { grep -qs '^State:.[^Z]' /proc/$(cat pid)/status; }";
    let folder = user.folder.display();
    user.write(
        "logged",
        format!(
            "#!/bin/sh\n[ $1 = stop ] || exec nsys \"$@\"\ncd {folder}\n{is_alive}\n{script}\n"
        ),
    );
}

/// Notes in `order` whether the program is alive a second after the stop was called for, and then stops.
const LOGGED_STOP: &str =
    "sleep 1; is_alive && echo alive >>order || echo dead >>order; exec nsys \"$@\"";
const AWAIT_DEATH: &str = "while is_alive; do sleep 0.1; done";

/// Profiles a script that marks two ranges and ends in `last`, which must write the job's id to `id`, as `./ready`
/// does. Then runs `signal`, in which `$job` is the job's id.
fn signalled(user: &User, options: &str, last: &str, signal: &str) -> Output {
    user.build_ranges();
    user.write("ready", "#!/bin/sh\necho $SLURM_JOB_ID >id\n");
    user.write(
        "job",
        format!("#!/bin/bash\necho $$ >pid\n./ranges 2\n{last}\n"),
    );
    let job = user.start(&format!(
        "ulimit -c 0; srun --nsys=nvtx --nsys-sample=none --nsys-use=./logged {options} ./job"
    ));
    let id = user.await_line("id");
    user.sh(&format!("job={id}; {signal}")).exits(0);
    let run = job.finish();
    wait_until("the job has gone", || {
        user.sh(&format!("squeue -hj {id}")).stdout.is_empty()
    });
    run
}

fn python(setup: &str) -> String {
    let ready = "print(os.environ[\"SLURM_JOB_ID\"], file=open(\"id\", \"w\"), flush=True)";
    format!("exec python3 -c 'import os, signal, time; {setup}; {ready}; time.sleep(1000)'")
}

#[test]
fn a_signal_that_would_kill_the_program_waits_until_nsys_has_stopped() {
    let cases = [
        (python("pass"), "scancel $job", 15, "SIGTERM"),
        (
            "sh -c './ready; exec sleep 1000'; echo survived".into(),
            "scancel -s HUP $job",
            1,
            "SIGHUP",
        ),
        (
            python("signal.signal(2, signal.SIG_DFL)"),
            "scancel -s INT $job",
            2,
            "SIGINT",
        ),
        // A SIGTERM that was sent right behind it would overtake a signal that dumps core.
        (
            python("pass"),
            "scancel -s XCPU $job; scancel -s TERM $job",
            24,
            "SIGXCPU",
        ),
    ];
    for (last, signal, number, name) in cases {
        let user = User::new();
        on_stop(&user, LOGGED_STOP);
        let run = signalled(&user, "", &last, signal)
            .exits(128 + number)
            .prints("2 steps done\n");
        assert_eq!(
            fs::read_to_string(user.folder.join("order"))
                .ok()
                .as_deref(),
            Some("alive\n"),
            "{run}"
        );
        run.says(&format!("collection ended on {name}"));
        let rank = user.only_rank();
        assert_eq!(
            (
                rank.manifest["exit"]["signal"].as_i64(),
                rank.ranges_named("compute")
            ),
            (Some(number.into()), 2)
        );
    }
}

#[test]
fn no_loss_is_told_if_nsys_has_the_events_and_only_its_conversion_is_slow() {
    let user = User::new();
    // This `stop` ends only after the program, so the signal cannot have waited for its end.
    on_stop(&user, &format!("nsys \"$@\"; {AWAIT_DEATH}"));
    let run = signalled(&user, "", &python("pass"), "scancel -s TERM $job").exits(143);
    run.says("collection ended on SIGTERM")
        .never_says("may be missing");
}

#[test]
fn a_hung_nsys_holds_a_signal_back_only_for_a_while_and_the_loss_is_told() {
    let user = User::new();
    on_stop(&user, &LOGGED_STOP.replace("nsys \"$@\"", "sleep 1000"));
    let run = signalled(&user, "", &python("pass"), "scancel -s USR1 $job").exits(138);
    run.says("may be missing: SIGUSR1 was held back for 5 s");
    assert_eq!(
        (
            user.read("order").as_str(),
            user.only_rank().ranges_named("compute")
        ),
        ("alive\n", 2)
    );
}

#[test]
fn a_signal_that_the_program_handles_is_not_held_back_and_a_possible_loss_is_told() {
    let cases = [
        (
            "trap 'kill $!; exit 3' TERM; sleep 1000 & ./ready; wait".to_owned(),
            "TERM",
            3,
        ),
        // Python turns it into an exception, and then kills itself with it.
        (
            python("signal.signal(2, signal.default_int_handler)"),
            "INT",
            130,
        ),
    ];
    for (last, name, status) in cases {
        let user = User::new();
        // A held signal would be overdue before this `stop` did anything.
        on_stop(&user, &format!("{AWAIT_DEATH}; exec nsys \"$@\""));
        let run = signalled(&user, "", &last, &format!("scancel -s {name} $job")).exits(status);
        run.says(&format!("may be missing: the program handles SIG{name}"))
            .never_says("held back");
        assert_eq!(user.only_rank().ranges_named("compute"), 2);
    }
}

#[test]
fn a_signal_is_held_back_only_while_a_window_is_open() {
    let term = "scancel -s TERM $job";
    for capture in ["manual", "time:1h-", "nvtx:absent"] {
        let user = User::new();
        on_stop(&user, LOGGED_STOP);
        signalled(
            &user,
            &format!("--nsys-capture={capture}"),
            &python("pass"),
            term,
        )
        .exits(143)
        .says("never opened");
        let order = fs::read_to_string(user.folder.join("order")).unwrap_or_default();
        assert!(!order.contains("alive"), "{capture}");
    }
    let in_a_range = "#include <nvtx3/nvToolsExt.h>\n#include <stdlib.h>\n\
        int main(void) { nvtxRangePushA(\"long\"); return system(\"./ready; sleep 1000\"); }";
    for (capture, before) in [
        ("manual", "slurm-nsys start $job"),
        ("time:1s-", "sleep 5"),
        ("nvtx:long", "sleep 2"),
    ] {
        let user = User::new();
        on_stop(&user, LOGGED_STOP);
        user.write("long.c", in_a_range);
        user.build("long");
        signalled(
            &user,
            &format!("--nsys-capture={capture}"),
            "exec ./long",
            &format!("{before}; {term}"),
        )
        .exits(143);
        assert_eq!(
            (user.read("order").as_str(), user.reported()),
            ("alive\n", vec![0]),
            "{capture}"
        );
    }
}
