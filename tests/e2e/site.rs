//! What the operator sets: the policy's installs and defaults, and the node's perf level.

use crate::support::{POLICY, Site, User};

const INSTALLS: &str = "version = 1
[[nsys]]
name = 'gone'
path = '/opt/gone/nsys'
[[nsys]]
name = 'New'
path = '/opt/nsys/bin/nsys'
[[nsys]]
name = 'old'
path = '/opt/nsys/target-linux-x64/nsys'
[defaults]
trace = ['MPI']
scratch = '/var/tmp'
";

#[test]
fn installs_and_defaults_come_from_the_policy_however_it_was_saved() {
    let mut site = Site::alone();
    site.write(
        POLICY,
        format!("\u{feff}{}", INSTALLS.replace('\n', "\r\n")),
    );
    let user = User::at(&site);
    user.sh("slurm-nsys policy check").exits(0);
    user.sh("PATH=/usr/bin; srun --nsys true && srun --nsys-use=OLD true")
        .exits(0);
    assert_eq!(user.reported(), [0, 0]);
    let ranks = user.ranks();
    assert_eq!(ranks[0].manifest["nsys"]["path"], "/opt/nsys/bin/nsys");
    assert_eq!(
        ranks[1].manifest["nsys"]["path"],
        "/opt/nsys/target-linux-x64/nsys"
    );
    assert!(
        ranks[0].arguments().contains(&"--trace=mpi,nvtx")
            && ranks[0].scratch().starts_with("/var/tmp")
    );
    user.sh("srun --nsys-use=odl true")
        .exits(0)
        .says("Did you mean 'old'?");
    user.sh("srun --nsys-use=gone true")
        .exits(0)
        .says("is missing on n");
}

#[test]
fn a_policy_that_is_malformed_or_open_to_others_is_ignored_aloud() {
    let mut site = Site::alone();
    let user = User::at(&site);
    site.write(POLICY, "version = 1\n[defaults]\nscrach = '/var/tmp'\n");
    user.sh("srun -N2 --nsys true")
        .exits(0)
        .says("line 3, column 1: unknown key 'scrach'. Did you mean 'scratch'?");
    user.sh("slurm-nsys policy check").exits(1);
    site.write(POLICY, INSTALLS);
    site.sh(&format!("chmod 666 {POLICY}")).exits(0);
    user.sh("srun --nsys true")
        .exits(0)
        .says("can be written by others than root");
    assert_eq!(user.reported(), [0, 1, 0]);
    assert!(
        user.ranks()
            .iter()
            .all(|rank| rank.scratch().starts_with("/tmp"))
    );
}

#[test]
fn with_no_policy_profiling_works() {
    let mut site = Site::alone();
    site.remember(POLICY);
    site.sh(&format!("rm {POLICY}")).exits(0);
    let user = User::at(&site);
    user.sh("srun --nsys true")
        .exits(0)
        .never_says("policy.toml");
    assert_eq!(user.reported(), [0]);
}

#[test]
fn a_node_with_perf_closed_is_traced_without_samples_and_says_so() {
    let mut site = Site::alone();
    site.write("/nodes/n1/paranoid", "2\n");
    site.write("/nodes/n2/paranoid", "3\n");
    let user = User::at(&site);
    user.sh("srun -N2 -n4 --nsys-capture=time:1h- true")
        .exits(0)
        .says("no CPU samples on n2: perf_event_paranoid is 3");
    let samples: Vec<_> = user
        .ranks()
        .iter()
        .map(|rank| rank.manifest["granted"]["sample"].clone())
        .collect();
    assert_eq!(
        (samples.first().unwrap(), samples.last().unwrap()),
        (&"user".into(), &"none".into())
    );
    user.sh("rm -r nsys-*; srun -w n2 --nsys true").exits(0);
    assert_eq!(user.reported(), [0]);
}

#[test]
fn a_missing_runner_does_not_stop_the_job() {
    let mut site = Site::alone();
    let runner = "/usr/libexec/slurm-nsys/task";
    site.remember(runner);
    site.sh(&format!("rm {runner}")).exits(0);
    User::at(&site)
        .sh("srun --nsys echo ran")
        .exits(0)
        .prints("ran\n")
        .says("reinstall slurm-nsys");
}

#[test]
fn policy_check_reads_a_pipe_and_does_not_wait_for_a_fifo() {
    let user = User::new();
    user.sh("slurm-nsys policy check <(sleep 0.3; echo version = 1)")
        .exits(0);
    user.sh("mkfifo fifo; slurm-nsys policy check fifo")
        .exits(1)
        .complains("a FIFO that nothing writes to");
}
