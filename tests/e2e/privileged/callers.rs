//! Who the caller is, what it may claim, and what it can do to the helper.

use crate::support::{ACQUIRE, GRANT_ALL, GpuNode, HELPER, LEASES, POLICY, Step, gpu};
use nix::fcntl::{Flock, FlockArg};

const AS_USER2: &str = "setpriv --reuid=user2 --regid=user2 --groups=2100";

#[test]
fn other_users_job_is_refused() {
    let node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    step.forget(0);
    // A real uid of 0 is what a helper started from a root hook would see.
    for entry in [AS_USER2, "setpriv --groups=2100"] {
        step.call_through(entry, 0, ACQUIRE)
            .refused(&node, "no step of yours");
    }
    assert!(
        node.audit()
            .iter()
            .any(|line| line.contains("event=refusal uid=2002"))
    );
    step.assert_grants(&node);
}

#[test]
fn a_caller_outside_a_step_or_in_one_that_did_not_ask_gets_nothing() {
    let node = GpuNode::new(GRANT_ALL);
    let (_, asking) = node.start("asking", "--nsys-use=/none");
    let plain = Step::with(&node, "");
    plain
        .call(0, ACQUIRE)
        .refused(&node, "no step of yours with --nsys");
    let leave = "sh -c 'echo $$ >/sys/fs/cgroup/freezer/tasks || echo $$ >/sys/fs/cgroup/init.scope/cgroup.procs; exec \"$@\"' -";
    let outside = format!("{leave} setpriv --reuid=user1 --regid=user1 --init-groups");
    plain
        .call_through(&outside, 0, ACQUIRE)
        .refused(&node, "in no step's cgroup");
    node.finish("asking", asking).exits(0);
}

#[test]
fn a_step_gets_no_more_than_it_asked_for() {
    let node = GpuNode::new(&GRANT_ALL.replace("persistenced = true", ""));
    Step::with(&node, "--exclusive --nsys-sample=none --nsys-use=/none")
        .call(0, ACQUIRE)
        .refused(&node, "denied=false");
}

#[test]
fn each_task_is_answered_once_and_two_callers_give_one_winner() {
    let node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    step.call_again(0, ACQUIRE)
        .refused(&node, "has had its answer");
    step.call(4, ACQUIRE).refused(&node, "no such task");
    step.forget(0);
    let mut calls: Vec<_> = (0..8).map(|_| step.call_again(0, ACQUIRE)).collect();
    assert_eq!(
        calls
            .iter_mut()
            .map(|call| call.reply())
            .filter(|reply| reply.contains("lease="))
            .count(),
        1
    );
    assert_eq!(node.holders(), 1);
}

#[test]
fn gpu_outside_allocation_is_refused() {
    let node = GpuNode::new(&GRANT_ALL.replace("perf_node_level = 0", ""));
    let step = Step::new(&node);
    for allowed in ["0 1", "0 1 counted"] {
        node.set("allowed", allowed);
        let claim = |uuid: &str| {
            step.call(0, &format!("{ACQUIRE} {uuid}"))
                .refused(&node, "cannot be opened")
        };
        assert_eq!(
            claim(&gpu(5)),
            claim("GPU-00000000-0000-0000-0000-000000000000")
        );
        let mut own = step.call(0, &format!("{ACQUIRE} {}", gpu(1)));
        assert!(own.reply().contains("lease=persistenced"));
        own.release(&node);
    }
}

#[test]
fn a_refused_caller_learns_nothing_and_loads_nothing() {
    let mut node = GpuNode::new(&GRANT_ALL.replace("groups = ['profilers']", "users = ['user2']"));
    let step = Step::new(&node);
    let claim = |node: &GpuNode, uuid: &str| {
        step.call(0, &format!("GPU={uuid}; {ACQUIRE}"))
            .refused(node, "does not let you")
    };
    assert_eq!(
        claim(&node, &gpu(5)),
        claim(&node, "GPU-00000000-0000-0000-0000-000000000000")
    );
    assert_eq!(node.get("calls"), "");
    node.site.write(POLICY, "version = 1\nsecret_word = 1\n");
    assert!(
        !step
            .call(0, ACQUIRE)
            .refused(&node, "policy cannot be used")
            .contains("secret")
    );
    for command in [
        format!("{HELPER} restore"),
        format!("{HELPER} reap"),
        "slurm-nsys status".into(),
        "slurm-nsys restore".into(),
    ] {
        assert!(
            node.user
                .sh(&command)
                .exits(1)
                .prints("")
                .stderr
                .contains("only root")
        );
    }
}

#[test]
fn ordinary_user_is_not_in_group_root() {
    let mut node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    let with_groups = |groups: &str| {
        step.forget(0);
        step.call_through(
            &format!("setpriv --reuid=user1 --regid=user1 {groups}"),
            0,
            ACQUIRE,
        )
    };
    // /etc/group lists user1 in profilers, but the kernel's word counts.
    with_groups("--clear-groups").refused(&node, "does not let you");
    with_groups("--groups=$(seq -s, 500 2100)")
        .granted(&node)
        .release(&node);
    node.site
        .write(POLICY, GRANT_ALL.replace("profilers", "root"));
    with_groups("--init-groups").refused(&node, "does not let you");
}

#[test]
fn names_that_do_not_resolve_deny() {
    let mut node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    for selector in [
        "users = ['gone']",
        "groups = ['gone']",
        "users = ['-1']",
        "users = ['4294967295']",
    ] {
        node.site.write(
            POLICY,
            GRANT_ALL.replace(
                "[[rule]]",
                &format!("[[rule]]\n{selector}\nallow = false\n[[rule]]"),
            ),
        );
        assert!(
            !step
                .call(0, ACQUIRE)
                .refused(&node, "cannot be resolved")
                .contains("gone")
        );
    }
    assert!(
        node.audit()
            .iter()
            .any(|line| line.contains("rule 1: the user 'gone' is unknown"))
    );
}

#[test]
fn a_uid_with_an_odd_name_or_none_is_served_by_number() {
    let mut node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    let passwd = std::fs::read_to_string("/etc/passwd").unwrap();
    let cases = [
        (
            "../../x,\x1b%s\u{e9}:x:2001:",
            r#"user="../../x,\u{1b}%sé" uid=2001"#,
        ),
        ("moved:x:2999:", "user=2001 uid=2001"),
    ];
    for (entry, logged) in cases {
        node.site
            .write("/etc/passwd", passwd.replace("user1:x:2001:", entry));
        step.forget(0);
        step.call_through(
            "setpriv --reuid=2001 --regid=2001 --groups=2100",
            0,
            ACQUIRE,
        )
        .granted(&node)
        .release(&node);
        assert!(
            node.audit().last().unwrap().contains(logged),
            "{:#?}",
            node.audit()
        );
    }
}

#[test]
fn caller_cannot_stop_lock_holder() {
    let node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    node.set("faults/dcgmi-pause", "hold");
    let call = step.call(0, ACQUIRE);
    node.await_call("--pause");
    for pid in [&call.pids()[0], &node.seen("dcgmi-pause", "Pid")[0]] {
        assert!(
            node.user
                .sh(&format!("kill -STOP {pid}"))
                .fails()
                .stderr
                .contains("not permitted")
        );
    }
    node.clear_faults();
    call.granted(&node).release(&node);
}

#[test]
fn caller_cannot_open_lock() {
    let node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    for path in [
        LEASES.into(),
        format!("{}/record", step.folder),
        format!("{}/facts", step.folder),
    ] {
        node.site.sh(&format!("test -e {path}")).exits(0);
        assert!(
            node.user
                .sh(&format!("exec <{path}"))
                .fails()
                .stderr
                .contains("Permission denied")
        );
    }
}

#[test]
fn lock_wait_times_out() {
    let node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    let lock = nix::fcntl::Flock::lock(
        std::fs::File::open(LEASES).unwrap(),
        nix::fcntl::FlockArg::LockExclusive,
    )
    .unwrap();
    step.call(0, ACQUIRE)
        .refused(&node, "kept the lock for too long");
    drop(lock);
    step.assert_grants(&node);
}

#[test]
fn a_bad_install_is_diagnosed() {
    let mut node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    step.call(0, &ACQUIRE.replace("exec ", "exec setpriv --no-new-privs "))
        .refused(&node, "no_new_privs is set");
    let nosuid = format!(
        "unshare -m sh -c 'mount -B {HELPER} {HELPER} && mount -o remount,bind,nosuid {HELPER} && exec \"$@\"' -"
    );
    step.call_through(&format!("{nosuid} setpriv --reuid=user1"), 0, ACQUIRE)
        .refused(&node, "nosuid");
    step.assert_grants(&node);
    node.site.remember(HELPER);
    node.site
        .sh(&format!(
            "scancel {}; chmod 755 {HELPER}",
            step.id.split('.').next().unwrap()
        ))
        .exits(0);
    node.user
        .sh("srun -w n1 --exclusive --nsys=nvtx true")
        .exits(0)
        .says("perf_event_paranoid is 3, and the helper refused: the helper is not setuid root");
}

#[test]
fn the_helper_reads_no_variable() {
    let node = GpuNode::new("version = 1\n[[rule]]\n");
    let step = Step::new(&node);
    node.user.write("mine.toml", GRANT_ALL);
    // Every word of the binary that could name a variable points at a policy that grants all.
    let names = format!(
        "$(grep -aoE '[A-Z][A-Z_]{{3,40}}' {HELPER} | grep -vE '^(LD_|GLIBC|HELPER|TASK|GPU$)' | sort -u)"
    );
    let script = format!(
        "for name in {names}; do set -- \"$@\" $name={}/mine.toml; done; {ACQUIRE}",
        node.user.folder.display()
    );
    step.call(0, &script.replace("exec ", "exec env \"$@\" "))
        .refused(&node, "does not let you");
}

#[test]
fn a_helper_that_has_just_started_takes_no_lease_after_a_removal() {
    let mut node = GpuNode::new(GRANT_ALL);
    node.site.remember(HELPER);
    let step = Step::new(&node);
    step.assert_grants(&node);
    let lock = Flock::lock(
        std::fs::File::open(LEASES).unwrap(),
        FlockArg::LockExclusive,
    )
    .unwrap();
    node.set("calls", "");
    let call = step.call(0, ACQUIRE);
    node.await_call("nvml init");
    node.site.sh(&format!("chmod u-s {HELPER}")).exits(0);
    drop(lock);
    call.refused(&node, "it is being removed");
}
