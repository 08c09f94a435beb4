//! The RPMs, on a Debian root whose rpm database holds only stand-ins.

use super::{Host, release};
use crate::doctor::{DOCTOR, IN_JOB, doctor};
use crate::privileged::EVERYTHING;
use crate::support::{ACQUIRE, GRANT_ALL, GpuNode, HELPER, POLICY, Step};

const BASE: &str = "/opt/packages/rpm/1/slurm-nsys-[0-9]*.rpm";

/// Tells rpm that this version of Slurm is installed, and the system's libraries and commands.
fn declare_slurm(host: &Host, version: &str) {
    host.sh(&format!(
        "set -e; cd $(mktemp -d)
        printf '%s\\n' 'Name: slurm' 'Version: {version}' 'Release: 1' 'Summary: -' 'License: -' >spec
        rpm -qpR /opt/packages/rpm/1/* | grep -v 'slurm\\|^rpmlib' | sort -u | sed 's/^/Provides: /' >>spec
        printf '%s\\n' %description - %files >>spec
        rpmbuild -bb -D \"_topdir $PWD\" spec; rpm -U --oldpackage RPMS/*/*"
    ))
    .exits(0);
}

fn bare_host() -> Host {
    let host = Host::bare(GpuNode::new(GRANT_ALL));
    declare_slurm(&host, &format!("{}.3", release(&host)));
    host
}

#[test]
fn a_job_keeps_its_report_and_its_undo_through_an_upgrade_and_through_a_removal() {
    let host = bare_host();
    let node = &host.0;
    host.sh("rpm -i /opt/packages/rpm/1/*.rpm").exits(0);
    host.assert_helper_is_setuid();
    host.enable();
    host.write_policy(GRANT_ALL);

    let (_, step) = node.start("upgraded", EVERYTHING);
    host.upgrade("rpm -U /opt/packages/rpm/2/*.rpm");
    node.assert_all_taken();
    node.finish("upgraded", step).exits(0);
    node.assert_unchanged();

    let (_, step) = node.start("removed", EVERYTHING);
    node.assert_all_taken();
    host.sh("rpm -e slurm-nsys slurm-nsys-helper").exits(0);
    node.assert_unchanged();
    node.finish("removed", step).exits(0);
    assert_eq!(node.user.reported(), [0, 0]);
    host.assert_removed(&format!("{POLICY}.rpmsave\n"));
}

#[test]
fn without_the_helper_jobs_are_profiled_and_only_a_compute_node_misses_it() {
    let host = bare_host();
    let user = &host.0.user;
    host.sh(&format!("rpm -i {BASE} && ! test -e {HELPER}"))
        .exits(0);
    host.enable();
    doctor(user, IN_JOB)
        .exits(0)
        .has("ok", "helper", "not needed");
    host.sh("slurm-nsys restore")
        .exits(0)
        .prints("No leases, and nothing is changed.\n");

    host.write_policy(GRANT_ALL);
    let on_login =
        doctor(user, DOCTOR)
            .exits(0)
            .has("ok", "plugin.version", "built for this Slurm");
    assert_eq!(
        (on_login.state("helper"), on_login.state("timer")),
        ("", "")
    );
    doctor(user, IN_JOB).begins("problem", "helper", "Install the package slurm-nsys-helper");
    user.sh(&format!("srun -w n1 {EVERYTHING} echo ran"))
        .exits(0)
        .prints("ran\n")
        .complains(", and the helper is not installed");
    assert_eq!(user.reported(), [0]);
    host.0.assert_unchanged();
}

#[test]
fn both_packages_stay_while_a_lease_cannot_be_undone() {
    let host = bare_host();
    let (node, remove) = (&host.0, "rpm -e slurm-nsys slurm-nsys-helper");
    host.sh("rpm -i /opt/packages/rpm/1/*.rpm").exits(0);
    host.enable();
    host.write_policy(GRANT_ALL);
    let step = Step::new(node);
    let _call = step.call(0, ACQUIRE).granted(node);
    node.set("faults/dcgmi-resume", "239");
    host.sh(remove)
        .fails()
        .complains("the node is still changed");
    host.assert_helper_is_setuid();
    assert!(
        host.sh("slurm-nsys status")
            .exits(1)
            .stdout
            .contains("undo is due")
    );
    node.clear_faults();
    host.sh(remove).exits(0);
    node.assert_unchanged();
}

#[test]
fn both_packages_stay_after_an_interrupted_removal() {
    let host = bare_host();
    host.sh("rpm -i /opt/packages/rpm/1/*.rpm").exits(0);
    host.enable();
    host.write_policy(GRANT_ALL);
    host.interrupt("rpm -e slurm-nsys slurm-nsys-helper", "TERM")
        .fails()
        .complains("Remove slurm-nsys-helper first");
    host.assert_helper_is_setuid();
    host.sh("slurm-nsys status").exits(0);
}

#[test]
fn another_release_of_slurm_is_refused() {
    let host = Host::bare(GpuNode::new(GRANT_ALL));
    for other in ["21.08.8", "99.05.0"] {
        declare_slurm(&host, other);
        host.sh(&format!("rpm -i {BASE}"))
            .fails()
            .complains(&format!("slurm >= {}", release(&host)));
    }
}

#[test]
fn it_replaces_an_installation_from_source_and_keeps_the_policy() {
    let host = Host::from_source(GpuNode::new(GRANT_ALL));
    declare_slurm(&host, &format!("{}.0", release(&host)));
    host.upgrade("rpm -i /opt/packages/rpm/1/*.rpm");
    doctor(&host.0.user, DOCTOR).has("ok", "plugin.version", "built for this Slurm");
}
