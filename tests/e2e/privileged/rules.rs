//! The policy's rules, through srun.

use super::EVERYTHING;
use crate::support::{GRANT_ALL, GpuNode, POLICY};

const SHOW_LEVEL: &str = "cat /proc/sys/kernel/perf_event_paranoid";

#[test]
fn denied_user_is_denied_through_srun() {
    let node = GpuNode::new(&GRANT_ALL.replace("groups = ['profilers']", "users = ['user2']"));
    let run = node
        .user
        .sh(&format!(
            "srun -w n1 -n3 --nsys=nvtx {EVERYTHING} {SHOW_LEVEL}"
        ))
        .exits(0)
        .prints("3\n3\n3\n");
    let run = run
        .says("does not let you pause DCGM. Ask your operators")
        .says("does not let you lower it. Ask your operators");
    assert_eq!(run.says("persistence mode is off").our_lines().len(), 5);
    assert_eq!(
        (node.user.reported(), node.get("calls")),
        (vec![0, 1, 2], String::new())
    );
    assert!(
        node.audit()
            .iter()
            .all(|line| line.contains("event=refusal user=user1"))
            && node.audit().len() == 9
    );
    node.user
        .sh(&format!(
            "srun -w n1 --nsys=nvtx --nsys-strict {EVERYTHING} echo ran"
        ))
        .exits(1)
        .prints("");
    node.site
        .sh(&format!(
            "su - user2 -c 'srun -w n1 --nsys-use=/bin/true {EVERYTHING} true'"
        ))
        .exits(0);
    assert_eq!(node.calls("--pause"), 1);
}

#[test]
fn only_a_job_that_was_given_the_whole_node_is_exclusive() {
    let node = GpuNode::new(&GRANT_ALL.replace("always", "exclusive"));
    let srun = "srun --nsys=nvtx --nsys-gpu-metrics";
    let shared = [
        format!("{srun} -w n1"),
        format!("{srun} -w n1 --exclusive=user"),
        format!("salloc -Q -w n1 {srun} --exclusive"),
    ];
    for command in shared {
        node.user
            .sh(&format!("{command} {SHOW_LEVEL}"))
            .prints("3\n")
            .says("pause DCGM only in a job with --exclusive");
    }
    assert_eq!(node.calls("dcgmi"), 0);
    node.user
        .sh(&format!("{srun} -w n1 --exclusive {SHOW_LEVEL}"))
        .prints("2\n");
    node.user
        .sh(&format!(
            "{srun} -w n1 --exclusive {SHOW_LEVEL} : -w n2 true"
        ))
        .prints("2\n");
    let array = format!(
        "sbatch --wait -w n1 --exclusive -a 1-2 -o out%a --nsys=nvtx --nsys-batch --wrap '{SHOW_LEVEL}' >/dev/null"
    );
    node.user
        .sh(&format!("{array}; tail -qn1 out1 out2"))
        .prints("2\n2\n");
    node.assert_unchanged();
}

#[test]
fn forged_variables_and_job_names_change_no_decision() {
    let node = GpuNode::new(&format!(
        "{GRANT_ALL}accounts = ['admin']\npartitions = ['debug']\nnodes = ['n[1-3]']"
    ));
    let forged = "SLURM_JOB_ACCOUNT=admin,SLURM_JOB_PARTITION=debug,SLURM_JOB_OVERSUBSCRIBE=NO,SLURM_JOB_EXCLUSIVE=NODE,SLURM_JOB_UID=0";
    let srun = format!(
        "srun -w n1 --nsys=nvtx -J 'x Account=admin OverSubscribe=NO' --export=ALL,{forged}"
    );
    for options in [
        "--exclusive -p debug",
        "--exclusive -A admin",
        "-A admin -p debug",
        "--exclusive -p debug -A $'admin|\\nx'",
        "--exclusive -p debug -A 'x|NO|admin'",
    ] {
        let run = node.user.sh(&format!("{srun} {options} {SHOW_LEVEL}"));
        assert!(run.stdout != "2\n", "{run}");
    }
    node.user
        .sh(&format!(
            "{srun} --exclusive -A admin -p debug {SHOW_LEVEL}"
        ))
        .prints("2\n");
}

#[test]
fn slurm_is_asked_once_for_a_step_and_only_if_a_rule_needs_it() {
    let policy = |rule: &str| {
        format!(
            "version = 1\nslurm.squeue = '/usr/bin/counting'\n[[rule]]\npersistenced = true\n{rule}"
        )
    };
    let mut node = GpuNode::new(&policy(""));
    node.site.write(
        "/usr/bin/counting",
        "#!/bin/sh\necho squeue >>/run/gpu-double/calls\nexec squeue \"$@\"\n",
    );
    node.site.sh("chmod 755 /usr/bin/counting").exits(0);
    let profile = "srun -w n1 -n8 --nsys-use=/none true";
    node.user.sh(profile).exits(0);
    assert_eq!(
        (
            node.calls("squeue"),
            node.calls("start -- nvidia-persistenced") > 0
        ),
        (0, true)
    );
    node.site.write(POLICY, policy("partitions = ['main']"));
    node.user.sh(profile).exits(0);
    assert_eq!(node.calls("squeue"), 1);

    node.site.write(
        "/usr/bin/counting",
        "#!/bin/sh\necho squeue >>/run/gpu-double/calls\nexit 1\n",
    );
    node.user
        .sh("srun -w n1 -n2 --nsys=nvtx --nsys-sample=none true")
        .exits(0)
        .says("cannot be resolved");
    assert_eq!(node.calls("squeue"), 2);
}

#[test]
fn allow_false_and_max_ranks_leave_tasks_unprofiled_and_say_so() {
    let mut node = GpuNode::new(&format!("{GRANT_ALL}allow = false"));
    let run = node
        .user
        .sh(&format!("srun -N2 -n4 {EVERYTHING} true"))
        .exits(0);
    run.says("running unprofiled: the policy does not allow you to profile");
    assert!(
        node.user
            .ranks()
            .iter()
            .all(|rank| rank.text("outcome") == "unprofiled")
            && node.get("calls").is_empty()
    );
    node.user
        .sh("rm -r nsys-*; srun --nsys-strict echo ran")
        .exits(1)
        .prints("");

    node.site
        .write(POLICY, "version = 1\n[[rule]]\nmax_ranks = 2");
    let run = node
        .user
        .sh("rm -r nsys-*; srun -N2 -n8 --nsys-ranks=1,3-7 echo ran")
        .exits(0)
        .says("not rank 4 and later ones");
    assert_eq!(
        (run.sorted_lines().len(), node.user.reported()),
        (8, vec![1, 3])
    );
}

#[test]
fn explain_and_check_tell_what_a_policy_does() {
    let node = GpuNode::new(&format!(
        "{GRANT_ALL}nodes = ['gpu*']\nmax_lease = '2h'\n[[rule]]\nusers = ['gone']"
    ));
    let expected = "Rule 1 matches.\nprofiling        yes\nmax_ranks        no limit\npersistenced     yes\n\
        dcgm_pause       yes\ngpu_counters     no: the policy does not let you read the counters\nperf_job_level   no\nperf_node_level  down to 0\nmax_lease        7200 s\n";
    node.user
        .sh("slurm-nsys policy explain --user user1 --node gpu7 --exclusive")
        .exits(0)
        .prints(expected);
    let other = node
        .user
        .sh(&format!(
            "slurm-nsys policy explain {POLICY} --user user2 --node gpu7"
        ))
        .exits(1);
    assert!(
        other
            .stdout
            .starts_with("Rule 2 cannot be resolved: the user 'gone' is unknown"),
        "{other}"
    );
    assert!(
        node.user
            .sh("slurm-nsys policy check")
            .exits(0)
            .stdout
            .contains("warning: rule 2: the user 'gone'")
    );
    node.user.sh("slurm-nsys policy explain").exits(2);
}
