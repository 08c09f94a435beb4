//! The packages, installed on a node: see `make packages`. /opt/packages has two revisions of each.

mod deb;
mod rpm;

use crate::support::{ACQUIRE, GpuNode, HELPER, Output, PLUGSTACK, POLICY, Step};
use std::os::unix::fs::MetadataExt;

pub const APT: &str =
    "DEBIAN_FRONTEND=noninteractive apt-get -qy -o Dpkg::Use-Pty=0 -o Dir::Cache::pkgcache=";
pub const README: &str = include_str!("../../../README.md");
pub const STACK: &str = "/etc/slurm/plugstack.conf";
/// Prints the files of ours, whoever installed them.
const FIND_OURS: &str = "find /etc/slurm-nsys /etc/systemd/system /usr/bin /usr/libexec/slurm-nsys /usr/lib/slurm-nsys \
    /usr/lib/systemd/system /usr/lib/tmpfiles.d /usr/share/{slurm-nsys,doc/slurm-nsys*,licenses,man,zsh,bash-completion} \
    ! -type d -path '*slurm-nsys*' 2>/dev/null";

/// The commands with which a page of the manual enables the plugin, for a root shell.
pub fn enabling_commands(page: &str) -> String {
    let lines: Vec<&str> = page.lines().collect();
    let is_command = |line: &&str| line.contains(STACK) && !line.contains('`');
    let (first, last) = (
        lines.iter().position(is_command).unwrap(),
        lines.iter().rposition(is_command).unwrap(),
    );
    lines[first..=last].join("\n").replace("sudo ", "")
}

/// Dropping it puts back the installation that the other tests use.
pub struct Host(pub GpuNode);

impl Host {
    /// As `make install` left it.
    pub fn from_source(mut node: GpuNode) -> Host {
        node.site.remember(STACK);
        node.site.remember(PLUGSTACK);
        node.site
            .sh(&format!(
                "{FIND_OURS} | tar -cPf /root/from-source.tar -T -"
            ))
            .exits(0);
        Host(node)
    }

    /// With Slurm alone.
    pub fn bare(node: GpuNode) -> Host {
        let host = Host::from_source(node);
        host.sh(&format!(
            "{FIND_OURS} | xargs rm && rm -r {PLUGSTACK} /etc/slurm-nsys /usr/{{lib,libexec,share}}/slurm-nsys"
        ))
        .exits(0);
        host
    }

    /// As root on n1.
    pub fn sh(&self, script: &str) -> Output {
        self.0
            .as_operator(&format!("bash -c '{}'", script.replace('\'', r"'\''")))
    }

    /// Runs the README's own commands.
    pub fn enable(&self) {
        self.sh(&enabling_commands(README)).exits(0);
    }

    pub fn write_policy(&self, text: &str) {
        std::fs::write(POLICY, text).unwrap();
    }

    /// Runs an upgrade, which must replace the helper and keep the policy.
    #[track_caller]
    pub fn upgrade(&self, script: &str) {
        let (old, policy) = (
            std::fs::File::open(HELPER).unwrap(),
            std::fs::read(POLICY).unwrap(),
        );
        self.sh(script).exits(0);
        assert_eq!(
            old.metadata().unwrap().nlink(),
            0,
            "the helper was not replaced"
        );
        assert_eq!(std::fs::read(POLICY).unwrap(), policy);
        self.assert_helper_is_setuid();
    }

    /// Runs a removal, and sends its script this signal while that undoes a lease.
    pub fn interrupt(&self, removal: &str, signal: &str) -> Output {
        let (node, step) = (&self.0, Step::new(&self.0));
        let _call = step.call(0, ACQUIRE).granted(node);
        node.set("faults/dcgmi-resume", "hold");
        std::thread::scope(|scope| {
            let removal = scope.spawn(|| self.sh(removal));
            node.await_call("--resume");
            self.sh(&format!(
                "kill -{signal} $(ps -o ppid= $(pgrep -oxf '{HELPER} restore'))"
            ))
            .exits(0);
            node.clear_faults();
            removal.join().unwrap()
        })
    }

    #[track_caller]
    pub fn assert_helper_is_setuid(&self) {
        self.sh(&format!("stat -c '%a %U' {HELPER}"))
            .prints("4755 root\n");
    }

    /// Only these files are left, and Slurm runs a job without a word, though the README's line is still there.
    #[track_caller]
    pub fn assert_removed(&self, left: &str) {
        self.sh(FIND_OURS).prints(left);
        let run = self
            .0
            .user
            .sh("srun -Q -w n1 echo plain")
            .exits(0)
            .prints("plain\n");
        assert_eq!(run.stderr, "");
        crate::support::assert_nodes_are_healthy();
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.0.clear_faults();
        self.sh(&format!(
            "rm -f {PLUGSTACK}; dpkg --purge slurm-nsys-helper slurm-nsys; rm -rf ~/.rpmdb /var/lib/rpm
            {FIND_OURS} | xargs rm -f; tar -xpPf /root/from-source.tar
            if [ -d /run/systemd/system ]; then systemctl daemon-reload; systemctl start slurm-nsys-reap.timer; fi"
        ));
    }
}

/// The release of the cluster's Slurm, as 24.11.
fn release(host: &Host) -> String {
    host.sh("sinfo --version | grep -oP ' \\K\\d+\\.\\d+'")
        .stdout
        .trim()
        .into()
}

#[test]
fn a_configless_controller_without_the_package_does_not_wait_for_it() {
    let host = Host::bare(GpuNode::new("version = 1"));
    host.enable();
    let log = host.sh(&format!(
        "cd $(mktemp -d); cp {STACK} .; export SLURM_CONF=$PWD/slurm.conf
        grep -v '^SlurmctldHost\\|File=\\|^StateSave' /etc/slurm/slurm.conf >slurm.conf
        printf '%s\\n' SlurmctldHost=n1 SlurmctldPort=17100 SlurmctldParameters=enable_configless \\
            ClusterName=other StateSaveLocation=$PWD SlurmctldPidFile=$PWD/pid >>slurm.conf
        sed -i 's/Port=1700/Port=1710/' slurm.conf
        timeout -k 5 120 slurmctld -D >log 2>&1 &
        until scontrol ping >/dev/null || grep -q retrying log || ! kill -0 $!; do sleep 0.2; done
        kill $!; wait; cat log"
    ));
    assert!(
        log.stdout.contains("Running as primary") && !log.stdout.contains("retrying"),
        "{}",
        log.stdout
    );
}
