//! The life of the debs on a node with systemd.

use super::{EXPORTER, property, with_real_exporter};
use crate::packaged::{APT, Host};
use crate::privileged::EVERYTHING;
use crate::support::{ACQUIRE, GRANT_ALL, GpuNode, Step};

const TIMER: &str = "slurm-nsys-reap.timer";

#[track_caller]
fn assert_all_three_are_taken(node: &GpuNode) {
    let changes = node.changes();
    let taken = ["dcgm-paused", "mode-", "level "];
    assert!(
        taken
            .iter()
            .all(|one| changes.iter().any(|change| change.starts_with(one))),
        "{changes:?}"
    );
    assert_eq!(property(node, EXPORTER, "ActiveState"), "inactive");
}

#[test]
fn install_profile_upgrade_and_purge_lose_no_report_and_leave_no_lease() {
    let host = Host::bare(with_real_exporter());
    let node = &host.0;
    host.sh(&format!(
        "systemctl stop {TIMER}; systemctl daemon-reload; rm -rf /run/slurm-nsys"
    ))
    .exits(0);
    host.sh(&format!("{APT} install /opt/packages/deb/1/*.deb"))
        .exits(0);
    host.assert_helper_is_setuid();
    let state = format!(
        "systemctl is-enabled {TIMER}; systemctl is-active {TIMER}; stat -c %a /run/slurm-nsys"
    );
    host.sh(&state).prints("enabled\nactive\n755\n");
    host.sh("systemctl is-enabled slurm-nsys-counters; systemctl is-active slurm-nsys-counters")
        .prints("disabled\ninactive\n");
    host.enable();
    host.write_policy(GRANT_ALL);

    // A program that polls under nsys would take the one CPU from apt.
    let program = "mkfifo go; echo started >job; read line <go";
    let step = node.user.start(&format!(
        "srun -w n1 --nsys=nvtx {EVERYTHING} sh -c '{program}'"
    ));
    node.user.await_line("job");
    assert_all_three_are_taken(node);
    host.upgrade(&format!("{APT} install /opt/packages/deb/2/*.deb"));
    assert_all_three_are_taken(node);
    host.sh(&state).prints("enabled\nactive\n755\n");
    node.user.sh("echo >go").exits(0);
    step.finish().exits(0);
    assert_eq!(node.user.reported(), [0]);
    node.await_unchanged();

    let step = Step::new(node);
    let mut call = step.call(0, ACQUIRE);
    assert!(call.reply().contains("lease=dcgm"));
    assert_all_three_are_taken(node);
    host.sh(&format!("{APT} purge slurm-nsys slurm-nsys-helper"))
        .exits(0);
    node.assert_unchanged();
    assert_eq!(
        [EXPORTER, TIMER].map(|unit| property(node, unit, "ActiveState")),
        ["active", "inactive"]
    );
    node.user.sh(&format!("scancel {}", step.id)).exits(0);
    host.assert_removed("");
}
