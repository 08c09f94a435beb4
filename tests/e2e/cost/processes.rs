//! Tasks that are not profiled get no process of ours, by strace's account of slurmd and all that it starts.

use crate::support::{Output, PLUGSTACK, Site, User, wait_until};
use std::fs;
use std::process::Command;

const STRACE: &str = "strace -f -qq -e signal=none -e trace=execve,fork,vfork,clone,clone3 -o";

/// Each new process as `fork`, and each program by its path, with the pid that did it.
fn events(trace: &str) -> Vec<(String, String)> {
    let event = |line: &str| {
        let (pid, call) = line.split_once(' ')?;
        let what = match call.trim_start().split_once('(')? {
            ("execve", rest) => rest.split('"').nth(1)?,
            ("fork" | "vfork" | "clone" | "clone3", rest) if !rest.contains("CLONE_THREAD") => {
                "fork"
            }
            _ => return None,
        };
        Some((pid.into(), what.into()))
    };
    trace.lines().filter_map(event).collect()
}

fn sorted(events: Vec<(String, String)>) -> Vec<String> {
    let mut all: Vec<String> = events.into_iter().map(|(_, what)| what).collect();
    all.sort();
    all
}

/// What happens on n2 while the script runs.
fn on_n2(user: &User, script: &str) -> (Output, Vec<(String, String)>) {
    let is_idle = || user.as_root("squeue -h").stdout.is_empty();
    wait_until("earlier jobs are gone", is_idle);
    let (slurmd, trace) = (
        fs::read_to_string("/run/slurmd-n2.pid").unwrap(),
        user.folder.join("n2.trace"),
    );
    let mut strace = Command::new("setpriv");
    strace
        .args(["--pdeathsig", "KILL"])
        .args(STRACE.split(' '))
        .arg(&trace)
        .args(["-p", slurmd.trim()]);
    let mut strace = strace.spawn().unwrap();
    let untraced = format!(
        "grep -l 'TracerPid:.0$' /proc/{}/task/*/status",
        slurmd.trim()
    );
    wait_until("strace is attached", || {
        user.as_root(&untraced).stdout.is_empty()
    });
    let output = user.sh(script);
    wait_until("the job is gone", is_idle);
    user.as_root(&format!("kill {}", strace.id())).exits(0);
    strace.wait().unwrap();
    (output.exits(0), events(&fs::read_to_string(trace).unwrap()))
}

#[test]
fn a_job_without_nsys_starts_the_same_processes_as_without_the_plugin() {
    let mut site = Site::alone();
    let user = User::at(&site);
    let started = || {
        let (_, on_the_node) = on_n2(
            &user,
            &format!("{STRACE} srun.trace srun -w n2 -n2 /bin/true"),
        );
        [events(&user.read("srun.trace")), on_the_node].map(sorted)
    };
    let loaded = started();
    assert_eq!(
        loaded[1].iter().filter(|what| *what == "/bin/true").count(),
        2,
        "{loaded:?}"
    );
    site.write(PLUGSTACK, "");
    user.sh("srun --nsys true").fails();
    assert_eq!(loaded, started());
}

#[test]
fn a_rank_that_is_not_selected_is_the_program_and_nothing_else() {
    let site = Site::alone();
    let user = User::at(&site);
    let on_both =
        |options: &str| sorted(on_n2(&user, &format!("srun -N2 -n4 {options} /bin/true")).1);
    assert_eq!(on_both("--nsys --nsys-ranks=0"), on_both(""));

    let (run, all) = on_n2(
        &user,
        "srun -w n2 -n2 --nsys=nvtx --nsys-ranks=0 /bin/sh -c 'echo $SLURM_PROCID $$'",
    );
    let pid = run.sorted_lines()[1].strip_prefix("1 ").unwrap();
    assert_eq!(
        all.into_iter()
            .filter(|(own, _)| own == pid)
            .map(|(_, what)| what)
            .collect::<Vec<_>>(),
        ["/bin/sh"]
    );
    assert_eq!(user.reported(), [0, 0]);
}
