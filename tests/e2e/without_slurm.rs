//! The runner on real nsys, with no Slurm and no plugin. `make check` runs these tests.
//!
//! `srun` is the GPU kit's stand-in here. It takes only long options, and it becomes the task.

use crate::support::User;

#[test]
fn the_program_keeps_its_stdio_and_exit_status() {
    let user = User::new();
    let run = user.same_job("echo in | srun $NSYS sh -c 'cat; echo complaint >&2; exit 7'");
    assert_eq!(run.exits(7).prints("in\n").other_lines(), ["complaint"]);
    assert_eq!(user.only_rank().manifest["exit"]["code"], 7);
}

#[test]
fn the_program_gets_its_arguments_whatever_they_hold() {
    User::new()
        .same_job(r"srun $NSYS printf '[%s]' '' 'a b' $'new\nline' --help -- %p")
        .prints("[][a b][new\nline][--help][--][%p]");
}

#[test]
fn a_program_that_dies_of_a_signal_ends_the_task_with_that_signal() {
    // A shell would report the signal and the exit status 138 alike.
    let parent = "import subprocess, sys; print(subprocess.call(sys.argv[1:]))";
    User::new()
        .same_job(&format!(
            "python3 -c '{parent}' srun $NSYS sh -c 'kill -USR1 $$'"
        ))
        .prints("-10\n");
}

#[test]
fn a_signal_to_the_task_reaches_the_program() {
    let user = User::new();
    let program = "trap 'echo caught; exit 5' TERM; echo >ready; while :; do sleep 0.1; done";
    let task = user.start(&format!(
        "echo $$ >task; exec srun --nsys=nvtx --nsys-sample=none bash -c \"{program}\""
    ));
    user.await_line("ready");
    user.sh("kill -TERM $(cat task)").exits(0);
    task.finish().exits(5).prints("caught\n");
    assert_eq!(user.reported(), [0]);
}

#[test]
fn the_report_holds_the_programs_nvtx_ranges() {
    let user = User::new();
    user.build_ranges();
    user.sh("srun --nsys=nvtx ./ranges 5")
        .exits(0)
        .prints("5 steps done\n")
        .says("reports go to");
    assert_eq!(user.only_rank().ranges_named("compute"), 5);
}

#[test]
fn a_window_leaves_out_what_the_program_does_after_it() {
    let user = User::new();
    user.build_ranges();
    let await_report = "until [ -e nsys-*/rank0000.nsys-rep ]; do sleep 0.1; done";
    let program = format!("./ranges 1 inside; {await_report}; ./ranges 1 after; exit 3");
    user.sh(&format!(
        "srun --nsys=nvtx --nsys-capture=time:0-5 bash -c '{program}'"
    ))
    .exits(3);
    let rank = user.only_rank();
    assert_eq!(
        ["inside", "after"].map(|name| rank.ranges_named(name)),
        [1, 0]
    );
}

#[test]
fn the_program_runs_once_if_nsys_is_missing() {
    let user = User::new();
    user.sh("srun --nsys-use=/no/nsys sh -c 'echo ran; exit 7'")
        .exits(7)
        .prints("ran\n")
        .says("/no/nsys is not an executable file");
    assert_eq!(user.only_rank().text("outcome"), "unprofiled");
}

#[test]
fn the_program_runs_once_if_nsys_hangs() {
    let user = User::new();
    user.write(
        "hanging",
        "#!/bin/sh\ncase $* in *--output=*) kill -STOP $$;; esac\nexec nsys \"$@\"\n",
    );
    user.sh("srun --nsys-use=./hanging sh -c 'echo ran; exit 7'")
        .exits(7)
        .prints("ran\n")
        .says("hung before the program started");
    assert!(!user.only_rank().scratch_exists());
}
