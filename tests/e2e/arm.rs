//! What differs on Arm: see `make arm-vm`.

use crate::support::GpuNode;

#[test]
fn arms_nsys_is_found_to_be_older_than_the_driver() {
    let node = GpuNode::new("version = 1");
    node.user.sh("uname -m").prints("aarch64\n");
    // This nsys stops at its probe, because CUDA tracing can hang with no real driver.
    node.user.write(
        "brief",
        "#!/bin/sh\ncase $* in *--output=*) exit 1;; esac\nexec nsys \"$@\"",
    );
    node.user
        .sh("ln -s /opt/nsys/target-linux-sbsa-armv8/libcupti* .")
        .exits(0);
    node.user
        .sh("srun --nsys=cuda --nsys-use=./brief true")
        .says("knows CUDA up to 12.4, but the driver on n1 has 12.8");
}

#[test]
fn a_lease_opens_perf_for_an_exclusive_job_and_is_undone() {
    let node = GpuNode::new("version = 1\n[[rule]]\nperf_node_level = 2");
    node.user.build_ranges();
    let level = "cat /proc/sys/kernel/perf_event_paranoid";
    node.user
        .sh(&format!(
            "srun --exclusive --nsys=nvtx sh -c './ranges 20; {level}'"
        ))
        .exits(0)
        .prints("20 steps done\n2\n");
    let rank = node.user.only_rank();
    assert_eq!(rank.ranges_named("compute"), 20);
    assert!(rank.samples_of("ranges") > 0);
    node.await_unchanged();
    node.user.sh(level).prints("3\n");
}
