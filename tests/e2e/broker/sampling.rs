//! With real nsys.

use super::{BUSY, brokers, granting, kernel_frames};
use crate::support::{POLICY, wait_until};
use serde_json::json;

#[test]
fn each_level_gives_its_samples_and_no_more() {
    let mut node = granting(2);
    let srun = format!("srun -w n1 --nsys=nvtx --nsys-sample=kernel {BUSY}");
    node.user
        .sh(&srun)
        .exits(0)
        .says("sampling user instead of kernel")
        .says("only to 2");
    node.site
        .write(POLICY, "version = 1\n[[rule]]\nperf_job_level = 1");
    node.user.sh(&srun).exits(0).never_says("sampl");
    node.site.write(POLICY, "version = 1");
    node.user
        .sh(&srun)
        .exits(0)
        .says("no CPU samples on n1: perf_event_paranoid is 3")
        .says("perf_job_level = 1");

    let ranks = node.user.ranks();
    let seen: Vec<_> = ranks
        .iter()
        .map(|rank| (rank.samples_of("dd") > 0, kernel_frames(rank) > 0))
        .collect();
    assert_eq!(seen, [(true, false), (true, true), (false, false)]);
    let leases: Vec<_> = ranks
        .iter()
        .map(|rank| rank.manifest["granted"]["leases"].clone())
        .collect();
    assert_eq!(
        leases,
        [
            json!(["perf_job_level:2"]),
            json!(["perf_job_level:1"]),
            json!([])
        ]
    );
    let audit = node.audit().join("\n");
    assert!(
        audit.contains("resource=perf_job_level:1 detail=\"rule 1, broker with CAP_"),
        "{audit}"
    );
    assert!(
        audit.contains("events opened") && !audit.contains("event=change"),
        "{audit}"
    );
    node.await_unchanged();
}

#[test]
fn the_program_and_its_neighbours_get_nothing_of_the_grant() {
    let node = granting(1);
    let neighbour = node.site.sh(
        "setpriv --reuid=user2 --regid=user2 --init-groups timeout 400 sha1sum /dev/zero </dev/null &>/dev/null & echo $!",
    );
    node.user.write(
        "job",
        format!(
            "#!/bin/sh\n{BUSY}\nsh -c 'cat /proc/self/maps /proc/self/environ' >seen
        echo $$ >started; until [ -e done ]; do sleep 0.2; done"
        ),
    );
    let step = node
        .user
        .start("srun -w n1 --nsys=nvtx --nsys-sample=system ./job");
    node.user.await_line("started");
    node.site.sh(&format!("kill {}", neighbour.stdout)).exits(0);

    assert_eq!(node.level(), 3);
    let capabilities = "for pid in $(pgrep -u user1; pgrep -U user1); do grep -sE '^Cap(Prm|Eff|Amb)' /proc/$pid/status; done";
    node.site
        .sh(&format!("{capabilities} | cut -f2 | sort -u"))
        .prints("0000000000000000\n");
    assert!(
        node.as_operator("slurm-nsys status")
            .exits(0)
            .stdout
            .contains("task 0: perf_job_level:1")
    );
    let [broker] = &brokers(&node)[..] else {
        panic!("not one broker")
    };
    let descriptors = format!("readlink /proc/{broker}/fd/* | cut -d: -f1 | uniq -c | tr -s ' '");
    node.site
        .sh(&descriptors)
        .prints(" 3 /dev/null\n 2 socket\n");

    let program = node.user.await_line("started");
    let packet_sockets = "awk '$5 == \"0005\" { print \"socket:[\" $7 \"]\" }' /proc/net/unix";
    let held_by = |pid: &str| {
        node.site
            .sh(&format!(
                "readlink /proc/{pid}/fd/* | grep -cFf <({packet_sockets})"
            ))
            .stdout
    };
    assert_eq!([held_by(broker), held_by(&program)], ["1\n", "0\n"]);

    node.user.write("done", "");
    step.finish()
        .exits(0)
        .says("sampling kernel instead of system");
    let seen = node.user.read("seen");
    assert!(seen.contains("libToolsInjection"), "{seen}");
    assert!(
        ["libnsys_perf", "SLURM_NSYS_PERF"]
            .iter()
            .all(|ours| !seen.contains(ours)),
        "{seen}"
    );
    let rank = node.user.only_rank();
    assert_eq!(
        (rank.samples_of("dd") > 0, rank.samples_of("sha1sum")),
        (true, 0)
    );
    wait_until("the broker has gone", || brokers(&node).is_empty());
}
