//! What the debs do that needs no systemd. The rest is in `vm::deb`.

use super::{APT, Host, release};
use crate::doctor::{DOCTOR, doctor};
use crate::support::{ACQUIRE, GRANT_ALL, GpuNode, PLUGSTACK, Step};

const INSTALL: &str = "install -o Dpkg::Options::=--force-confold /opt/packages/deb/1/*.deb";

fn over_source() -> Host {
    let host = Host::from_source(GpuNode::new(GRANT_ALL));
    host.upgrade(&format!("{APT} {INSTALL}"));
    host
}

#[test]
fn apt_takes_debians_slurm_or_schedmds_but_only_of_this_release() {
    let host = Host::bare(GpuNode::new(GRANT_ALL));
    let own = format!("{}.0-1", release(&host));
    for name in ["slurm-wlm-basic-plugins", "slurm-smd"] {
        for (version, status) in [(&*own, 0), ("21.08.8-1", 100), ("99.05.0-1", 100)] {
            let installed = [(name, version), ("libc6", "2.99"), ("libgcc-s1", "99")].map(|(name, version)| {
                format!("Package: {name}\nStatus: install ok installed\nArchitecture: amd64\nVersion: {version}\n")
            });
            std::fs::write("/root/status", installed.join("\n")).unwrap();
            host.sh(&format!(
                "{APT} --simulate -o Dir::State::status=/root/status {INSTALL}"
            ))
            .exits(status);
        }
    }
}

#[test]
fn it_replaces_an_installation_from_source_whose_line_must_not_break_slurm_afterwards() {
    let host = over_source();
    doctor(&host.0.user, DOCTOR).has("ok", "plugin.version", "built for this Slurm");
    let remove = format!("{APT} remove slurm-nsys");
    host.sh(&format!(
        "sed -i s/optional/required/ {PLUGSTACK}; {remove}"
    ))
    .fails()
    .complains("nsys.conf:1:required");
    host.0.user.sh("srun true").exits(0);
    host.sh(&format!(
        "sed -i s/required/optional/ {PLUGSTACK}; {remove}"
    ))
    .exits(0)
    .complains("nsys.conf:1:optional");
    host.0.user.sh("srun echo plain").exits(0).prints("plain\n");
}

#[test]
fn the_helper_stays_while_a_lease_cannot_be_undone() {
    let host = over_source();
    let (node, remove) = (&host.0, format!("{APT} remove slurm-nsys-helper"));
    let step = Step::new(node);
    let _call = step.call(0, ACQUIRE).granted(node);
    node.set("faults/dcgmi-resume", "239");
    host.sh(&remove)
        .fails()
        .complains("the node is still changed");
    host.assert_helper_is_setuid();
    assert!(node.is_paused());
    node.clear_faults();
    host.sh(&remove).exits(0);
    node.assert_unchanged();
}

#[test]
fn a_killed_removal_leaves_a_working_helper() {
    let host = over_source();
    host.interrupt(&format!("{APT} remove slurm-nsys-helper"), "KILL")
        .fails();
    host.assert_helper_is_setuid();
    host.0.await_unchanged();
}
