//! When the perf broker starts and ends, and what its loss costs.

use crate::broker::{BUSY, brokers, granting, kernel_frames};
use crate::support::{Client, GpuNode, Step, wait_until};

const LIBRARY: &str = "/usr/libexec/slurm-nsys/libnsys_perf.so";

/// The kernel is at level 2 or higher on nearly any host, so kernel frames show that the broker is at work.
#[test]
fn every_rank_gets_kernel_samples_on_a_level_2_node() {
    let node = granting(1);
    node.set_level(2);
    // nsys 2022.4 hangs at the end of a few sampled runs, and of most in which ranks share a core.
    let ranks = if node
        .user
        .sh("nsys --version")
        .exits(0)
        .stdout
        .contains(" 2022.4")
    {
        1
    } else {
        3
    };
    let srun =
        format!("rm -rf nsys-*; srun -w n1 -n{ranks} --nsys=nvtx --nsys-sample=kernel {BUSY}");
    let mut runs = (1..=3).map(|tries| (tries, node.user.sh(&srun)));
    let (tries, run) = runs
        .find(|(_, run)| !run.stderr.contains("does that at times"))
        .unwrap();
    run.exits(0).never_says("sampl");
    assert_eq!(node.user.reported(), Vec::from_iter(0..ranks));
    assert!(node.user.ranks().iter().all(|rank| kernel_frames(rank) > 0));
    assert_eq!(
        node.audit()
            .iter()
            .filter(|line| line.contains("event=broker"))
            .count() as u64,
        tries * ranks
    );
}

#[test]
fn none_is_started_where_the_node_suffices_or_it_would_add_nothing() {
    for (granted, level, scope) in [
        (1, 2, "user"),
        (2, 2, "kernel"),
        (1, 1, "system"),
        (1, 3, "none"),
    ] {
        let node = granting(granted);
        node.set_level(level);
        let count = "pgrep -c -r R,S,D -x slurm-nsys-perf; true";
        node.user
            .sh(&format!(
                "srun -w n1 --nsys=nvtx --nsys-sample={scope} sh -c '{count}'"
            ))
            .exits(0)
            .prints("0\n");
        assert!(
            node.audit()
                .iter()
                .all(|line| !line.contains("event=grant")),
            "{:?}",
            node.audit()
        );
    }
}

#[test]
fn a_killed_or_stopped_broker_costs_only_samples() {
    let node = granting(2);
    for (signal, capture, is_lost) in [
        ("KILL", "all", false),
        ("KILL", "time:3-", true),
        ("STOP", "time:3-", true),
    ] {
        let name = format!("{signal}{is_lost}");
        let program = format!(
            "echo >{name}; until [ -e {name}.done ]; do sleep 0.1; done; sleep 4; {BUSY}; exit 7"
        );
        let step = node.user.start(&format!(
            "srun -w n1 --nsys=nvtx --nsys-capture={capture} sh -c '{program}'"
        ));
        node.user.await_line(&name);
        node.site
            .sh(&format!("kill -{signal} {}", brokers(&node)[0]))
            .exits(0);
        let run = node.finish(&name, step).exits(7);
        assert_eq!(
            run.stderr
                .contains("CPU samples are missing on n1: nsys got no answer from the perf broker"),
            is_lost,
            "{run}"
        );
        assert_eq!(
            node.user.ranks().pop().unwrap().samples_of("dd") == 0,
            is_lost
        );
        wait_until("the broker has gone", || brokers(&node).is_empty());
    }
    node.await_unchanged();
}

#[test]
fn it_ends_at_max_lease_on_restore_and_with_its_holder_though_its_socket_stays_open() {
    for (lease, command) in [
        ("4s", "true"),
        ("1h", "slurm-nsys restore"),
        ("1h", "kill -9 $(ps -o ppid= BROKER)"),
    ] {
        let node = GpuNode::new(&format!(
            "version = 1\n[[rule]]\nperf_job_level = 2\nmax_lease = '{lease}'"
        ));
        let step = Step::shared(&node);
        node.site.sh("rm /nodes/n1/run/jobs/*").exits(0);
        let mut client = Client::new(&node, &step);
        assert_eq!(client.eval("ask()"), "granted");
        node.as_operator(&command.replace("BROKER", &brokers(&node).concat()))
            .exits(0);
        wait_until("the broker has gone", || brokers(&node).is_empty());
        assert_eq!(client.eval("ask()"), "EPIPE");
        client.end();
    }
}

#[test]
fn it_ends_at_its_limit_of_requests() {
    let node = granting(2);
    let step = Step::shared(&node);
    let mut client = Client::new(&node, &step);
    assert_eq!(
        client.eval("sum(ask(cpu=0) == 'granted' for _ in range(4 * 512))"),
        "2048"
    );
    assert_eq!(
        client.eval("round((2048 + count_until_the_end()) / 2**20, 2)"),
        "1.0"
    );
    client.end();
    assert!(
        node.audit()
            .iter()
            .any(|line| line.ends_with("limit reached\"")),
        "{:?}",
        node.audit()
    );
}

#[test]
fn the_user_is_told_when_the_library_cannot_take_effect() {
    let mut node = granting(2);
    node.user.write(
        "other-nsys",
        "#!/bin/sh\nunset LD_PRELOAD\nexec nsys \"$@\"",
    );
    let srun = "srun -w n1 --nsys=nvtx --nsys-use=./other-nsys";
    node.user
        .sh(&format!("{srun} echo ran"))
        .prints("ran\n")
        .says("no CPU samples on n1: this nsys does not go through");
    assert_eq!(node.user.only_rank().manifest["granted"]["sample"], "none");
    node.user
        .sh(&format!("{srun} --nsys-strict echo ran"))
        .fails()
        .prints("")
        .says("does not go through");
    node.site.remember(LIBRARY);
    std::fs::remove_file(LIBRARY).unwrap();
    node.user
        .sh("srun -w n1 --nsys=nvtx echo ran")
        .prints("ran\n")
        .says("no CPU samples on n1")
        .says(LIBRARY);
    node.await_unchanged();
}

#[test]
fn a_proc_that_hides_processes_costs_one_more_capability_and_no_samples() {
    let node = granting(2);
    node.as_operator("mount -o remount,hidepid=2,gid=2002 /proc")
        .exits(0);
    let run = node.user.sh(&format!("srun -w n1 --nsys=nvtx {BUSY}"));
    node.as_operator("mount -o remount,hidepid=0,gid=0 /proc")
        .exits(0);
    run.exits(0).never_says("sampl");
    assert!(node.user.only_rank().samples_of("dd") > 0);
    assert!(
        node.audit()
            .iter()
            .any(|line| line.contains(" and CAP_SYS_PTRACE")),
        "{:?}",
        node.audit()
    );
}
