//! Signals from Slurm reach the program, and do not reach nsys.

use crate::support::{User, wait_until};
use std::fs;

/// Sends each signal to `signals.py`, and returns those that it got.
fn signals_received(user: &User, option: &str, signals: &[i32]) -> String {
    user.sh("rm -f ready got done").exits(0);
    let job = user.start(&format!("srun {option} python3 signals.py"));
    let step = user.await_line("ready");
    for signal in signals {
        user.sh(&format!("scancel -s {signal} {step}")).exits(0);
        let got = || fs::read_to_string(user.folder.join("got")).unwrap_or_default();
        wait_until(&format!("signal {signal} arrives"), || got().lines().any(|line| line == signal.to_string()));
    }
    user.write("done", "");
    job.finish().exits(0);
    user.read("got")
}

#[test]
fn each_signal_that_can_be_caught_arrives_once_and_profiling_goes_on() {
    let user = User::new();
    let signals = [10, 12, 1, 2, 3, 6, 11, 13, 14, 15, 17, 18, 20, 23, 24, 28, 34, 40];
    let expected: String = signals.iter().map(|signal| format!("{signal}\n")).collect();
    assert_eq!(signals_received(&user, "", &signals), expected);
    assert_eq!(signals_received(&user, "--nsys", &signals), expected);
    assert_eq!(user.reported(), [0]);
}

#[test]
fn work_after_a_signal_is_in_the_report() {
    let user = User::new();
    user.build_ranges();
    let program = "trap './ranges 3; exit' USR1; echo $SLURM_JOB_ID >ready; while sleep 0.1; do :; done";
    user.write("job", format!("#!/bin/bash\n{program}\n"));
    let job = user.start("srun --nsys ./job");
    user.sh(&format!("scancel -s USR1 {}", user.await_line("ready"))).exits(0);
    job.finish().exits(0).prints("3 steps done\n");
    assert_eq!(user.only_rank().ranges_named("compute"), 3);
}

#[test]
fn on_scancel_a_slow_handler_finishes_and_the_report_is_written() {
    let user = User::new();
    let handler = "trap '' TERM; sleep 5; echo saved >checkpoint; exit 0";
    user.write("job", format!("#!/bin/bash\ntrap \"{handler}\" TERM\necho $SLURM_JOB_ID >ready\nsleep 1000 & wait\n"));
    let job = user.start("srun --nsys ./job");
    let id = user.await_line("ready");
    user.sh(&format!("scancel {id}")).exits(0);
    job.finish();
    wait_until("the job has gone", || user.sh(&format!("squeue -hj {id}")).stdout.is_empty());
    assert_eq!(user.read("checkpoint"), "saved\n");
    assert_eq!(user.reported(), [0]);
}

#[test]
fn a_stopped_step_goes_on_when_continued() {
    let user = User::new();
    let job = user.start("srun --nsys python3 signals.py");
    let step = user.await_line("ready");
    user.sh(&format!("scancel -s STOP {step} && touch done && sleep 1 && ! ls nsys-*/*.nsys-rep")).exits(0);
    user.sh(&format!("scancel -s CONT {step}")).exits(0);
    job.finish().exits(0);
    assert_eq!(user.reported(), [0]);
}

#[test]
fn the_program_does_not_outlive_a_killed_runner() {
    let user = User::new();
    // Rank 1 keeps the step alive, so it is not Slurm that ends rank 0's program.
    let script = "if [ $SLURM_PROCID = 0 ]; then echo $$ >pid; kill -9 $SLURM_TASK_PID; exec sleep 1000; fi
        until [ -s pid ]; do sleep 0.1; done
        while grep -qs '^State:.[^Z]' /proc/$(cat pid)/status; do sleep 0.1; done; echo gone";
    user.write("job", format!("#!/bin/sh\n{script}\n"));
    user.sh("TMPDIR=$PWD srun -N1 -n2 --nsys-ranks=0 ./job").exits(137).prints("gone\n");
}
