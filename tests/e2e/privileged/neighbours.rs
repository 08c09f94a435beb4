//! One job's trouble does not reach another. The soak adds commands that are stuck.

use crate::doctor::DOCTOR;
use crate::support::{ACQUIRE, GRANT_ALL, GpuNode, HELPER, LEASES, POLICY, Step, wait_until};
use nix::fcntl::{Flock, FlockArg};
use std::fs::{self, File};

const METRICS: &str = "srun -w n1 --nsys-use=/none --nsys-sample=none --nsys-gpu-metrics";

fn is_logged(node: &GpuNode, words: &[&str]) -> bool {
    node.audit()
        .iter()
        .any(|line| words.iter().all(|word| line.contains(word)))
}

#[test]
fn a_failed_undo_is_retried_by_no_task_and_by_the_timer_less_and_less_often() {
    let node = GpuNode::new(GRANT_ALL);
    node.set("faults/dcgmi-resume", "239");
    node.user.sh(&format!("{METRICS} -n4 sleep 1")).exits(0);
    node.user
        .sh("srun -w n1 -O -n8 --nsys-use=/none sleep 1")
        .exits(0);
    assert_eq!(node.calls("--resume"), 1);
    node.as_operator(&format!("{HELPER} reap")).exits(1);
    node.as_operator(&format!("{HELPER} reap")).exits(0);
    assert_eq!(node.calls("--resume"), 2);
    node.clear_faults();
    node.as_operator("slurm-nsys restore").exits(0);
    node.assert_unchanged();
}

#[test]
fn restore_outlasts_a_lock_that_the_timer_gives_up_on() {
    let node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    let call = step.call(0, ACQUIRE).granted(&node);
    let lock = Flock::lock(
        File::open("/nodes/n1/run/dcgm.lock").unwrap(),
        FlockArg::LockExclusive,
    )
    .unwrap();
    std::thread::scope(|scope| {
        let restore = scope.spawn(|| node.as_operator("slurm-nsys restore"));
        wait_until("the other lanes come first", || node.level() == 3);
        node.as_operator(&format!("{HELPER} reap")).exits(1);
        assert!(is_logged(
            &node,
            &["event=undo-failed", "resource=dcgm", "for too long"]
        ));
        assert!(!restore.is_finished());
        drop(lock);
        restore.join().unwrap().exits(0);
    });
    call.release(&node);
}

#[test]
fn persistenced_is_not_stopped_under_another_job() {
    let node = GpuNode::new(GRANT_ALL);
    let (other, others_step) = node.start_as_user2("", "");
    node.user.sh(&format!("{METRICS} true")).exits(0);
    node.as_operator(&format!("{HELPER} reap")).exits(0);
    assert!(
        node.as_operator("slurm-nsys restore")
            .exits(0)
            .stdout
            .contains("keeps running")
    );
    assert!(
        node.as_operator("slurm-nsys status")
            .exits(0)
            .stdout
            .contains("kept while other jobs run")
    );
    assert!(
        node.as_operator(DOCTOR)
            .stdout
            .contains("kept running for other jobs")
    );
    assert!(node.calls("stop -- nvidia-persistenced") == 0 && !node.is_paused());
    assert!(is_logged(&node, &["event=undo-deferred"]));

    other.write("done", "");
    others_step.finish().exits(0);
    node.as_operator(&format!("{HELPER} reap")).exits(0);
    node.assert_unchanged();
}

#[test]
fn a_suspension_ends_just_the_grants_that_rest_on_exclusivity() {
    for (when, ends) in [("exclusive", true), ("always", false)] {
        let node = GpuNode::new(&format!("version = 1\n[[rule]]\ndcgm_pause = '{when}'"));
        let (id, step) = node.start("job", "--exclusive --nsys-capture=none --nsys-gpu-metrics");
        assert!(node.is_paused());
        let job = id.split('.').next().unwrap();
        node.site.sh(&format!("scontrol suspend {job}")).exits(0);
        if ends {
            node.await_unchanged();
        } else {
            node.site.sh("sleep 5").exits(0);
            assert!(node.is_paused());
        }
        node.site.sh(&format!("scontrol resume {job}")).exits(0);
        node.finish("job", step).exits(0);
    }
}

#[test]
fn a_rank_that_is_stuck_keeps_no_lease_for_a_suspended_job() {
    let node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    let mut quick = step.call(0, "exec $HELPER acquire $TASK 0");
    assert!(quick.reply().contains("lease=perf"));
    let lock = Flock::lock(
        File::open("/nodes/n1/run/dcgm.lock").unwrap(),
        FlockArg::LockExclusive,
    )
    .unwrap();
    let mut stuck = step.call(1, ACQUIRE);
    wait_until("both are holders", || node.holders() == 2);
    let job = step.id.split('.').next().unwrap();
    node.site.sh(&format!("scontrol suspend {job}")).exits(0);
    wait_until("the level is back", || node.level() == 3);
    drop(lock);
    assert!(stuck.reply().contains("no-dcgm=the lease has ended"));
    node.site.sh(&format!("scontrol resume {job}")).exits(0);
    quick.end();
    stuck.release(&node);
}

#[test]
fn dcgmi_is_not_called_unless_root_listens_on_its_port() {
    let node =
        GpuNode::new("version = 1\ndcgm.host = 'localhost:5556'\n[[rule]]\ndcgm_pause = 'always'");
    let pauses = || {
        node.user.sh(&format!("{METRICS} true")).exits(0);
        node.calls("--pause --host 127.0.0.1:5556")
    };
    assert_eq!(pauses(), 0);
    let listen = "import socket, sys; s = socket.create_server(('127.0.0.1', 5556)); print(flush=True); sys.stdin.read()";
    let listener = node.user.start(&format!(
        "until [ -e listener.done ]; do sleep 0.1; done | python3 -c \"{listen}\" >up"
    ));
    node.user.await_line("up");
    assert_eq!(pauses(), 0);
    node.finish("listener", listener).exits(0);
    let _engine = std::net::TcpListener::bind("127.0.0.1:5556").unwrap();
    assert_eq!(pauses(), 1);
}

/// A new `/proc` shows the host's real perf level, so a test that mounts one must grant no perf.
const ONLY_DCGM: &str = "version = 1\n[[rule]]\ndcgm_pause = 'always'";

#[test]
fn a_job_with_a_pid_namespace_of_its_own_gets_its_pause() {
    let node = GpuNode::new(ONLY_DCGM);
    let step = Step::new(&node);
    step.forget(0);
    let entry =
        "unshare --pid --fork --mount-proc setpriv --reuid=user1 --regid=user1 --init-groups";
    // The shell is process 1 there, and its end would kill the helper.
    let script = format!("({ACQUIRE}); while pgrep -r R,S,D -x helper; do sleep 0.1; done");
    let mut call = step.call_through(entry, 0, &script);
    assert!(call.reply().contains("lease=dcgm") && node.is_paused());
    call.release(&node);
    assert_eq!([node.calls("--pause"), node.calls("--resume")], [1, 1]);
}

#[test]
fn a_step_that_needs_one_resource_does_not_wait_for_the_lock_of_another() {
    let node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    for (locked, wanted, lease) in [
        ("dcgm", "persistence $GPU", "lease=persistenced"),
        ("persistenced", "dcgm $GPU", "lease=dcgm"),
    ] {
        // The first use of a lock makes its file.
        step.assert_grants(&node);
        let file = File::open(format!("/nodes/n1/run/{locked}.lock")).unwrap();
        let _lock = Flock::lock(file, FlockArg::LockExclusive).unwrap();
        let mut call = step.call(0, &format!("exec $HELPER acquire $TASK 0 {wanted}"));
        let reply = call.reply();
        assert!(reply.contains(lease), "{reply}");
        call.release(&node);
    }
}

#[test]
fn a_pause_is_not_forgotten_where_the_engine_is_out_of_reach() {
    let node = GpuNode::new(ONLY_DCGM);
    let step = Step::new(&node);
    let mut call = step.call(0, ACQUIRE);
    assert!(call.reply().contains("lease=dcgm") && node.is_paused());
    node.as_operator(&format!("unshare --net {HELPER} restore"))
        .exits(1)
        .complains("another network namespace");
    // Here process 1 shows no engine either.
    node.as_operator(&format!(
        "unshare --net --pid --fork --mount-proc {HELPER} restore"
    ))
    .exits(1)
    .complains("cannot be reached from here");
    assert_eq!(node.calls("--resume"), 0);
    node.as_operator(&format!("{HELPER} restore")).exits(0);
    node.assert_unchanged();
}

#[test]
fn a_slurm_conf_that_others_could_have_written_does_not_steer_roots_squeue() {
    let mut node =
        GpuNode::new(&GRANT_ALL.replace("[dcgm]", "slurm.conf = '/etc/slurm/copy.conf'\n[dcgm]"));
    node.site.write(
        "/etc/slurm/copy.conf",
        fs::read("/etc/slurm/slurm.conf").unwrap(),
    );
    let srun = "srun -w n1 --exclusive --nsys-capture=none --nsys-sample=user --nsys-strict true";
    node.user.sh(srun).exits(0);
    node.site.sh("chown user1 /etc/slurm/copy.conf").exits(0);
    let flaw = "/etc/slurm/copy.conf is not owned by root";
    node.user.sh(srun).exits(1).says(flaw);
    assert!(
        node.site
            .sh("slurm-nsys policy check")
            .stdout
            .contains(flaw)
    );
}

#[test]
fn a_sweeper_that_others_could_have_written_is_not_started() {
    let sweeper = "/usr/libexec/slurm-nsys/sweeper";
    let mut node = GpuNode::new("version = 1");
    node.site
        .write(sweeper, "#!/bin/sh\necho sweeper >>/run/gpu-double/calls\n");
    let killed = "srun -w n1 --nsys=nvtx sh -c 'kill -9 $SLURM_TASK_PID'; while squeue -h | grep -q .; do sleep 0.1; done";
    node.user.sh(killed);
    wait_until("it has run", || node.calls("sweeper") == 1);
    node.site.sh(&format!("chmod g+w {sweeper}")).exits(0);
    node.user.sh(killed);
    assert_eq!(node.calls("sweeper"), 1);
    assert!(
        node.site
            .sh("slurm-nsys policy check")
            .stdout
            .contains("no sweeper will save")
    );
}

#[test]
fn a_lease_that_has_just_reached_max_lease_is_not_overdue() {
    let node = GpuNode::new(&format!("{GRANT_ALL}max_lease = '1h'"));
    node.as_operator("slurm-nsys restore").exits(0);
    // This is the state in the second before a helper notices that its time is up.
    let [holder, _] = [
        "holder,7,0,0,2001,ann,false,false,1,7.0.1,1",
        "perf,7,0,0,2001,ann,3,1",
    ]
    .map(|name| File::create(format!("{LEASES}/{name}")).unwrap());
    let helper = Flock::lock(holder, FlockArg::LockExclusive).unwrap();
    let is_overdue = || {
        node.as_operator(DOCTOR)
            .stdout
            .contains("the node is still changed")
    };
    node.as_operator("slurm-nsys status").exits(0);
    assert!(!is_overdue());
    helper.unlock().unwrap();
    node.as_operator("slurm-nsys status").exits(1);
    assert!(is_overdue());
}

#[test]
fn a_reused_job_id_does_not_inherit_a_spent_max_lease() {
    let node = GpuNode::new(&format!("{GRANT_ALL}max_lease = '20s'"));
    let job = node.allocate_whole();
    let srun =
        format!("srun --jobid={job} -n2 --nsys-capture=none --nsys-sample=user --nsys-strict true");
    let link = format!("/nodes/n1/run/jobs/{job}");
    node.site
        .sh(&format!(
            "install -dm700 /nodes/n1/run/jobs; ln -s 0 {link}"
        ))
        .exits(0);
    node.user
        .sh(&srun)
        .exits(1)
        .complains("used up the policy's max_lease");
    node.site.sh(&format!("touch -h -d -1hour {link}")).exits(0);
    node.user.sh(&srun).exits(0);
}

#[test]
fn a_name_service_that_hangs_denies_and_does_not_hold_the_step() {
    let mut node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    node.site
        .write(POLICY, GRANT_ALL.replace("profilers", "others"));
    // Opening a FIFO hangs. Only this call sees it in place of the groups.
    let entry = "unshare -m sh -c 'mkfifo -m 644 /tmp/$$; mount --bind /tmp/$$ /etc/group; rm /tmp/$$; exec \"$@\"' - \
        setpriv --reuid=2001";
    step.forget(0);
    step.call_through(entry, 0, ACQUIRE)
        .refused(&node, "cannot be resolved");
    assert!(is_logged(&node, &["the look-up of a group hung"]));
}

#[test]
fn the_helper_leaves_a_cgroup_that_is_mounted_elsewhere_or_refuses() {
    let node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    let after = |mounts: &str| {
        step.forget(0);
        let entry = format!(
            "unshare -m sh -c '{mounts} && umount -l /sys/fs/cgroup && exec \"$@\"' - setpriv --reuid=user1 --regid=user1 --init-groups"
        );
        step.call_through(&entry, 0, ACQUIRE)
    };
    after("true").refused(&node, "the job's cgroup");
    let call = after("mount --rbind /sys/fs/cgroup /mnt").granted(&node);
    let cgroups = fs::read_to_string(format!("/proc/{}/cgroup", call.pids()[0])).unwrap();
    assert!(!cgroups.contains("step_"), "{cgroups}");
    call.release(&node);
}

#[test]
fn a_user_who_calls_reap_never_becomes_root() {
    let node = GpuNode::new(GRANT_ALL);
    let trace = node
        .as_operator(&format!("strace -u user1 -e trace=setresuid {HELPER} reap"))
        .exits(1)
        .stderr;
    assert!(
        trace.contains("setresuid(2001, 2001, 2001)") && !trace.contains("setresuid(0"),
        "{trace}"
    );
}
