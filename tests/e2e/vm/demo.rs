//! `make demo` on a host that has cgroup v2 alone. The VM is that host.

use crate::support::{Site, User};

/// Takes the place of `tests/cluster`. The VM has no compiler, so this skips the build, and starts
/// the real program on the install and the downloads that the VM was given.
const CLUSTER: &str = r#"#!/bin/sh
release=$(sinfo --version | grep -oP ' \K\d+\.\d+')
exec /mnt/.guest/cluster --phase=host --staged=/mnt --cache=/opt/cache --slurm="$release" "$@"
"#;

#[test]
fn the_demo_profiles_two_nodes_on_a_host_with_cgroup_v2_alone() {
    let site = Site::alone();
    site.sh("stat -fc %T /sys/fs/cgroup").prints("cgroup2fs\n");
    let user = User::at(&site);
    user.sh("mkdir -p tests/demo tests/programs").exits(0);
    user.write(
        "tests/programs/straggler.c",
        include_str!("../../programs/straggler.c"),
    );
    user.write("tests/cluster", CLUSTER);
    user.write("tests/demo/run", include_str!("../../demo/run"));
    user.write("tests/demo/job.sh", include_str!("../../demo/job.sh"));

    let tree = user.folder.display();
    let demo = site.sh(&format!("{tree}/tests/demo/run")).exits(0);
    for text in [
        "reports of 4 of 4 ranks, on 2 nodes",
        "An iteration of `step` went from",
        "Wrote straggler.pftrace",
    ] {
        assert!(demo.stdout.contains(text), "{text:?}{demo}");
    }
    assert_eq!(user.reported(), [0, 1, 2, 3, 0, 1, 2, 3]);
    site.sh(&format!("test -s {tree}/demo-reports/*/summary.html"))
        .exits(0);
    site.sh("ls /sys/fs/cgroup | grep slurm-nsys-test").exits(1);
}
