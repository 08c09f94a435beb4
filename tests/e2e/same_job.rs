//! The same probe under `srun` and under `srun --nsys` gives the same result.

use crate::support::User;

#[test]
fn stdout_and_stdin_pass_byte_for_byte() {
    let user = User::new();
    let data: Vec<u8> = (0..1_000_000u32)
        .map(|n| (n.wrapping_mul(2_654_435_761) >> 13) as u8)
        .collect();
    user.write("data", &data);
    assert!(user.same_job("srun $NSYS cat <data").exits(0).bytes == data);
}

#[test]
fn stderr_gains_only_our_lines() {
    let run = User::new().same_job("srun $NSYS bash -c 'echo one >&2; echo out; echo two >&2'");
    assert_eq!(run.other_lines(), ["one", "two"]);
}

#[test]
fn output_files_are_the_programs_own_descriptors() {
    let script = "srun $NSYS -o out%t -e err%t readlink /proc/self/fd/1 /proc/self/fd/2; cat out0";
    let run = User::new().same_job(script);
    assert!(run.stdout.ends_with("/err0\n"), "{run}");
}

#[test]
fn exit_codes_pass() {
    let user = User::new();
    for code in [0, 1, 42, 139, 255] {
        user.same_job(&format!("srun $NSYS sh -c 'exit {code}'"))
            .exits(code);
    }
}

#[test]
fn a_death_by_signal_reaches_slurm_as_that_signal() {
    let user = User::new();
    for (signal, words) in [
        (9, "Killed"),
        (11, "Segmentation fault"),
        (6, "Aborted"),
        (35, "Real-time signal 1"),
    ] {
        let run = user
            .same_job(&format!(
                "ulimit -c 0; srun $NSYS sh -c 'kill -{signal} $$'"
            ))
            .exits(128 + signal);
        assert!(run.stderr.contains(&format!("task 0: {words}")), "{run}");
    }
}

#[test]
fn a_program_that_cannot_run_gives_slurms_own_status() {
    let user = User::new();
    user.write("no-interpreter", "#!/no/such/shell\n");
    user.write("no-format", "echo a shell would run this\n");
    user.sh("touch not-executable; mkdir folder").exits(0);
    let cases = [
        ("nowhere", 2),
        ("./not-executable", 13),
        ("./folder", 13),
        ("./no-interpreter", 2),
        ("./no-format", 8),
    ];
    for (program, code) in cases {
        let (plain, profiled) = user.both_ways(&format!("srun $NSYS {program}"));
        plain.exits(code);
        profiled
            .exits(code)
            .prints("")
            .says(program.trim_start_matches("./"));
    }
}

#[test]
fn arguments_pass_whatever_they_hold() {
    let words = r#"'' 'a b' $'new\nline' $'\xff\xfe' --help -o -- '%p' '$HOME' '"' "$(printf %0100000d 1)""#;
    let run = User::new()
        .same_job(&format!(
            r#"srun $NSYS sh -c 'cat /proc/$$/cmdline' {words}"#
        ))
        .exits(0);
    assert_eq!(run.bytes.iter().filter(|byte| **byte == 0).count(), 14);
}

#[test]
fn a_program_may_have_an_odd_name() {
    let user = User::new();
    user.sh(r"cp /bin/echo './-a b=%p'$'\xff'").exits(0);
    user.same_job(r"srun $NSYS './-a b=%p'$'\xff' hello")
        .prints("hello\n");
}

#[test]
fn the_program_is_looked_up_as_slurm_does() {
    let user = User::new();
    user.sh("mkdir -p a/tool b/sub c").exits(0);
    for name in ["b/tool", "b/sub/tool", "c/tool", "here"] {
        user.write(name, "#!/bin/sh\necho \"$0\"\n");
    }
    for (name, found) in [
        ("tool", "/b/tool"),
        ("sub/tool", "/b/sub/tool"),
        ("./c/tool", "c/tool"),
        ("here", "here"),
    ] {
        let run = user.same_job(&format!(
            "PATH=$PWD/a:$PWD/b:$PWD/c:$PATH srun $NSYS {name}"
        ));
        assert!(run.stdout.trim_end().ends_with(found), "{run}");
    }
}

#[test]
fn folder_user_umask_and_limits_are_kept() {
    let probe = "pwd; id; umask; cat /proc/self/limits";
    let script = format!(
        "mkdir -p sub; umask 027; ulimit -Sn 77 -Ss 900 -Sf 99999 -St 500; srun $NSYS -D sub sh -c '{probe}'"
    );
    let run = User::new().same_job(&script).exits(0);
    assert!(
        ["/sub\n", "(profilers)", "0027", " 77 "]
            .iter()
            .all(|text| run.stdout.contains(text)),
        "{run}"
    );
}

#[test]
fn affinity_priority_and_signal_state_are_kept() {
    let user = User::new();
    // The cluster has no task plugin, so a prolog binds the task as one would.
    user.write("bind", "#!/bin/sh\ntaskset -pc \"$(taskset -pc $$ | grep -o '[0-9]*$')\" $SLURM_TASK_PID >/dev/null\n");
    let fields = "^(Cpus_allowed_list|SigBlk|SigIgn|SigPnd|ShdPnd|NoNewPrivs|Seccomp|Cap...):";
    let run = user.same_job(&format!(
        "srun $NSYS --task-prolog=$PWD/bind grep -E '{fields}' /proc/self/status"
    ));
    let cpus = run
        .stdout
        .lines()
        .find_map(|line| line.strip_prefix("Cpus_allowed_list:\t"));
    assert!(cpus.unwrap().parse::<u32>().is_ok(), "{run}");
    user.same_job("srun $NSYS sh -c 'nice; chrt -p $$ | grep -o SCHED.*'")
        .prints("0\nSCHED_OTHER\n");
}

#[test]
fn the_program_inherits_slurms_descriptors_and_none_of_ours() {
    let user = User::new();
    user.write("probe.c", PRINT_DESCRIPTORS);
    user.sh("gcc -static -o probe probe.c").exits(0);
    let run = user.same_job("srun $NSYS --mpi=pmi2 ./probe").exits(0);
    assert!(run.stdout.contains("PMI_FD is a socket"), "{run}");
}

/// Static, so that nsys's library is not loaded and opens nothing.
const PRINT_DESCRIPTORS: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
int main(void) {
    struct stat s;
    /* Its number depends on what slurmstepd has open. */
    int pmi = atoi(getenv("PMI_FD"));
    for (int fd = 0; fd < 1024; fd++)
        if (fd != pmi && fstat(fd, &s) == 0) printf("%d %o\n", fd, s.st_mode & S_IFMT);
    if (fstat(pmi, &s) == 0 && S_ISSOCK(s.st_mode)) puts("PMI_FD is a socket");
}
"#;

#[test]
fn a_background_child_does_not_hold_the_step() {
    let user = User::new();
    // The pause lets the child finish starting: nsys 2023.4 has hung with one that had not.
    user.same_job("srun $NSYS sh -c 'sleep 1000 & sleep 1; echo started'")
        .exits(0)
        .prints("started\n");
    user.same_job("srun $NSYS sh -c 'setsid sleep 1000 >/dev/null 2>&1 & sleep 1; exit 3'")
        .exits(3);
}

#[test]
fn a_program_that_signals_its_group_does_not_hit_nsys() {
    User::new()
        .same_job("srun $NSYS bash -c 'trap \"echo caught\" TERM; kill 0; echo on'")
        .prints("caught\non\n");
}
