//! Whatever happens to nsys, the program runs once, the step ends, and a line says what happened.

use crate::support::{Output, User, kernel_allows_samples, nsys_hangs_when_it_samples};

/// Sends the signal `$1` to this task's own nsys processes whose command line matches `$2`.
const SIGNAL_NSYS: &str = r#"#!/bin/sh
for pid in $(pgrep -f -- "$2"); do
    if grep -qszxF "TMPDIR=$NSYS_AGENT_TMP_DIR" /proc/$pid/environ && ! grep -qs slurm-nsys-shim /proc/$pid/comm; then
        echo "$pid"
    fi
done >signalled
kill -s "$1" $(cat signalled)
"#;

/// The program does `mischief`, and must then run to its end.
#[track_caller]
fn runs_once(user: &User, prefix: &str, mischief: &str) -> Output {
    user.write("signal-nsys", SIGNAL_NSYS);
    user.write(
        "job",
        format!("#!/bin/sh\necho run >>runs\n{mischief}\necho end\nexit 7\n"),
    );
    let run = user
        .sh(&format!("rm -f runs; {prefix} ./job"))
        .exits(7)
        .prints("end\n");
    assert_eq!(user.read("runs"), "run\n");
    run
}

/// The real nsys, behind a script that does `mischief` when a profile is about to start.
fn wrap_nsys(user: &User, mischief: &str) {
    user.write(
        "wrapper",
        format!("#!/bin/sh\ncase $* in *--output=*) {mischief};; esac\nexec nsys \"$@\"\n"),
    );
}

#[test]
fn nsys_is_not_on_the_path() {
    let user = User::new();
    runs_once(&user, "PATH=/usr/bin srun --nsys", "")
        .says("running unprofiled: nsys is not on the job's PATH");
    assert_eq!(user.only_rank().text("outcome"), "unprofiled");
}

#[test]
fn the_chosen_nsys_is_missing_or_is_something_else() {
    let user = User::new();
    runs_once(&user, "srun --nsys-use=/no/nsys", "")
        .says("/no/nsys is not an executable file on n");
    runs_once(&user, "srun --nsys-use=/bin/true", "").says("is not an nsys that we can use");
}

#[test]
fn nsys_refuses_a_flag() {
    let user = User::new();
    runs_once(&user, "srun --nsys-args=--no-such-flag=1", "").says("no-such-flag");
    assert_eq!(user.reported(), [0]);
}

#[test]
fn nsys_crashes_before_the_program_starts() {
    let user = User::new();
    wrap_nsys(&user, "kill -SEGV $$");
    runs_once(&user, "srun --nsys-use=./wrapper", "")
        .says("was killed by SIGSEGV before the program started");
}

#[test]
fn an_nsys_that_crashes_only_once_is_started_again() {
    let user = User::new();
    wrap_nsys(&user, "mkdir crashed && kill -SEGV $$");
    runs_once(
        &user,
        "srun --nsys-use=./wrapper",
        "test -d crashed || exit",
    )
    .never_says("unprofiled");
    assert_eq!(user.reported(), [0]);
}

#[test]
fn nsys_hangs_before_the_program_starts() {
    let user = User::new();
    wrap_nsys(&user, "kill -STOP $$");
    runs_once(&user, "srun --nsys-use=./wrapper", "").says("hung before the program started");
    assert!(!user.only_rank().scratch_exists());
}

#[test]
fn nsys_is_killed_while_the_program_runs() {
    let user = User::new();
    runs_once(
        &user,
        "srun --nsys",
        "./signal-nsys KILL 'nsys profile'; sleep 1",
    )
    .says("nsys was killed by SIGKILL");
    let rank = user.only_rank();
    assert!(
        rank.text("outcome") != "report" && !rank.scratch_exists(),
        "{rank:#?}"
    );
}

#[test]
fn all_of_nsys_is_killed_while_the_program_runs() {
    let user = User::new();
    user.build_ranges();
    // The shell waits by itself: a process that starts just as nsys dies can still be hit.
    let mischief = "./signal-nsys KILL nsys; until [ -e nsys-*/rank0000.log ]; do :; done; ./ranges 1 >out || exit";
    let run = runs_once(&user, "srun --nsys", mischief).says("no report");
    assert_eq!(
        (user.read("out").as_str(), run.other_lines().len()),
        ("1 steps done\n", 1),
        "{run}"
    );
    assert!(user.read("signalled").lines().count() > 1);
}

#[test]
fn nsys_hangs_when_the_program_has_ended() {
    let user = User::new();
    runs_once(&user, "srun --nsys", "./signal-nsys STOP 'nsys profile'")
        .says("nsys hung after the program ended");
    assert!(!user.only_rank().scratch_exists());
}

#[test]
fn the_agent_of_nsys_hangs() {
    runs_once(
        &User::new(),
        "srun --nsys",
        "./signal-nsys STOP start-agent",
    )
    .says("nsys hung");
}

#[test]
fn the_agent_survives_being_held_up_as_sampling_starts() {
    if !kernel_allows_samples() {
        return;
    }
    for capture in ["all", "time:1s-"] {
        let user = User::new();
        user.build_ranges();
        user.sh("gcc -shared -fPIC -o held_up.so held_up.c -ldl")
            .exits(0);
        wrap_nsys(
            &user,
            "export LD_PRELOAD=${LD_PRELOAD:+$LD_PRELOAD:}$PWD/held_up.so",
        );
        user.sh(&format!(
            "srun --nsys-use=./wrapper --nsys-capture={capture} ./ranges 40"
        ))
        .exits(0);
        let rank = user.only_rank();
        assert!(rank.ranges_named("compute") > 0);
        assert!(rank.samples_of("ranges") > 0 || nsys_hangs_when_it_samples());
    }
}

/// Without our library, the agent of a busy node can crash by itself as sampling starts, even after
/// the program has started. The tests that take the library away must not depend on that.
const WITHOUT_SAMPLES: &str = "srun --nsys-use=./wrapper --nsys-sample=none";

#[test]
fn an_nsys_that_cannot_load_our_library_is_started_without_it() {
    let user = User::new();
    wrap_nsys(&user, "[ -z \"$LD_PRELOAD\" ] || exit 1");
    runs_once(&user, WITHOUT_SAMPLES, "").never_says("unprofiled");
    assert_eq!(user.reported(), [0]);
}

#[test]
fn an_nsys_that_crashes_once_without_our_library_is_started_again() {
    let user = User::new();
    wrap_nsys(
        &user,
        "[ -z \"$LD_PRELOAD\" ] || exit 1; mkdir crashed && kill -SEGV $$",
    );
    runs_once(&user, WITHOUT_SAMPLES, "test -d crashed || exit").never_says("unprofiled");
    assert_eq!(user.reported(), [0]);
}

#[test]
fn a_rejected_flag_does_not_bring_back_the_library_that_nsys_cannot_load() {
    let user = User::new();
    wrap_nsys(&user, "[ -z \"$LD_PRELOAD\" ] || exit 1");
    let srun = format!("{WITHOUT_SAMPLES} --nsys-args='--no-such-flag=1 --nor-this=2'");
    runs_once(&user, &srun, "").never_says("unprofiled");
    assert_eq!(user.reported(), [0]);
}

#[test]
fn nsys_is_still_quoted_if_there_is_no_scratch_for_another_try() {
    let user = User::new();
    wrap_nsys(&user, "echo 'Disk trouble.'; chmod a-w tmp; exit 1");
    let srun = "mkdir tmp; TMPDIR=$PWD/tmp srun --nsys-use=./wrapper";
    runs_once(&user, srun, "chmod u+w tmp")
        .says("Disk trouble.")
        .says("no new scratch directory")
        .never_says("Fetch");
}

#[test]
fn the_agent_of_nsys_crashes() {
    let mischief = "./signal-nsys KILL start-agent; until [ -e nsys-*/rank0000.log ]; do :; done";
    runs_once(&User::new(), "srun --nsys", mischief).says("no report: nsys lost its agent");
}

#[test]
fn the_shim_is_killed_while_the_program_runs() {
    let user = User::new();
    runs_once(&user, "srun --nsys", "kill -9 $PPID; sleep 1");
}

#[test]
fn a_program_that_crashes_leaves_a_report() {
    let user = User::new();
    user.write("crash.c", "int main(void) { *(volatile int *)0 = 1; }");
    user.sh("gcc -o crash crash.c").exits(0);
    user.same_job("ulimit -c 0; srun $NSYS ./crash").exits(139);
}

#[test]
fn strict_fails_the_task_before_the_program_starts() {
    let user = User::new();
    for (options, reason) in [
        ("--nsys=cuda", "no NVIDIA GPU driver"),
        ("--nsys-use=/no/nsys", "not an executable"),
    ] {
        user.sh(&format!("srun --nsys-strict {options} echo ran"))
            .exits(1)
            .prints("")
            .says(reason);
    }
    assert!(
        user.ranks()
            .iter()
            .all(|rank| rank.text("outcome") == "refused")
    );
    user.sh("srun --nsys-strict --nsys=osrt --nsys-sample=none echo ran")
        .exits(0)
        .prints("ran\n");
}

#[test]
fn strict_fails_a_task_that_left_no_report() {
    let run = User::new()
        .sh("srun --nsys=osrt --nsys-sample=none --nsys-strict --nsys-capture=time:1h- echo ran");
    run.exits(1).prints("ran\n").says("it left no report");
}

#[test]
fn a_window_that_a_traced_srun_holds_open_has_its_report_in_the_end() {
    let user = User::new();
    user.build_ranges();
    user.write("job", "#!/bin/sh\n./ranges 2\nsrun --nsys=off sleep 25\n");
    let options = "--nsys-batch --nsys=nvtx --nsys-sample=none --nsys-capture=time:0-3";
    user.sh(&format!("sbatch --wait -o out {options} job"))
        .exits(0);
    assert_eq!(
        user.only_rank().ranges_named("compute"),
        2,
        "{}",
        user.read("out")
    );
}

#[test]
fn an_nsys_stop_that_hangs_costs_only_the_end_of_the_window() {
    let user = User::new();
    user.write(
        "wrapper",
        "#!/bin/sh\n[ $1 = stop ] && exec sleep 1000\nexec nsys \"$@\"\n",
    );
    let srun =
        "srun --nsys=nvtx --nsys-sample=none --nsys-capture=time:0-1 --nsys-use=./wrapper 2>err";
    runs_once(
        &user,
        srun,
        "until grep -q 'did not close the window' err; do sleep 0.5; done",
    );
    assert_eq!(user.reported(), [0]);
}
