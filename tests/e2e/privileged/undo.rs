//! Nothing is left changed, however a step ends.

use super::EVERYTHING;
use crate::support::{
    ACQUIRE, Background, GRANT_ALL, GpuNode, HELPER, LEASES, Step, assert_nodes_are_healthy,
    wait_until,
};
use nix::sys::signal::Signal;

fn holding(options: &str) -> (GpuNode, String, Background) {
    let node = GpuNode::new(GRANT_ALL);
    let (id, step) = node.start("job", &format!("{EVERYTHING} {options}"));
    node.assert_all_taken();
    (node, id, step)
}

/// `$JOB`, `$STEP` and `$RUNNER` are set for root's script.
fn is_undone_after(script: &str) {
    let (node, id, _step) = holding("");
    node.site
        .sh(&format!(
            "STEP={id}; JOB=${{STEP%.*}}; RUNNER={}; {script}",
            node.runner_pid("job")
        ))
        .exits(0);
    node.await_unchanged();
    assert_nodes_are_healthy();
}

#[test]
fn after_scancel_of_the_job() {
    is_undone_after("scancel $JOB");
}

#[test]
fn after_scancel_of_the_step() {
    is_undone_after("scancel $STEP");
}

#[test]
fn after_the_time_limit() {
    is_undone_after("scontrol update job=$JOB EndTime=now+2");
}

#[test]
fn after_sigkill_of_the_runner() {
    is_undone_after("kill -9 $RUNNER");
}

#[test]
fn after_sigkill_of_slurmstepd() {
    let (node, _, _step) = holding("");
    let runner = node.runner_pid("job");
    node.site
        .sh(&format!("kill -9 $(ps -o ppid= {runner})"))
        .exits(0);
    node.await_unchanged();
    node.user.write("job.done", "");
    wait_until("the orphan has ended", || {
        node.site.sh(&format!("kill -0 {runner}")).code != 0
    });
    node.site
        .sh("touch -d -1hour /nodes/n1/run/steps/*")
        .exits(0);
    node.as_operator(&format!("{HELPER} reap")).exits(0);
    node.site.sh("ls /nodes/n1/run/steps").prints("");
}

#[test]
fn a_restart_of_slurmd_ends_no_lease_and_loses_no_undo() {
    let (node, _, step) = holding("");
    let restart = "old=$(cat /run/slurmd-n1.pid); exec 8</proc/$old/ns/mnt 9</proc/$old/ns/uts; kill $old
        while kill -0 $old; do sleep 0.1; done
        nsenter --mount=/dev/fd/8 --uts=/dev/fd/9 setsid slurmd -D -N n1 &>/dev/null &
        until scontrol listpids &>/dev/null; grep -qsvx $old /run/slurmd-n1.pid; do sleep 0.1; done; sleep 2";
    node.site.sh(restart).exits(0);
    node.assert_all_taken();
    node.finish("job", step).exits(0);
    node.assert_unchanged();
}

#[test]
fn what_a_killed_helper_left_is_shown_and_undone_by_any_later_task() {
    let node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    let call = step.call(0, ACQUIRE).granted(&node);
    call.signal(Signal::SIGKILL);
    call.end();
    assert!(
        node.as_operator("slurm-nsys status")
            .exits(1)
            .stdout
            .contains("undo is due")
    );
    // One that anyone could repeat for ever must not get to the lock.
    step.call_again(0, ACQUIRE).end();
    node.assert_all_taken();
    node.user
        .sh(&format!(
            "srun --jobid={} --overlap -n1 --nsys-sample=none true",
            step.id.split('.').next().unwrap()
        ))
        .exits(0);
    node.await_unchanged();
}

#[test]
fn a_dcgmi_that_hangs_or_fails_to_pause_costs_only_the_pause() {
    let node = GpuNode::new(GRANT_ALL);
    // After a hang or a timeout the pause may yet happen, so it is undone.
    for (fault, words, resumes) in [
        ("hold", "hung", 1),
        ("245", "status 245", 1),
        ("239", "status 239", 0),
    ] {
        node.set("calls", "");
        node.set("faults/dcgmi-pause", fault);
        node.user
            .sh(&format!("srun -w n1 -n2 --nsys=nvtx {EVERYTHING} sleep 1"))
            .exits(0)
            .says(words);
        assert_eq!(
            (node.calls("--pause"), node.calls("--resume")),
            (1, resumes)
        );
        node.assert_unchanged();
    }
    assert_eq!(node.user.reported().len(), 6);
}

#[test]
fn an_undo_that_fails_is_kept_and_tried_again() {
    for fault in ["hold", "239"] {
        let (node, _, step) = holding("");
        node.set("faults/dcgmi-resume", fault);
        node.finish("job", step).exits(0);
        assert_eq!(
            (node.changes(), node.entries().len()),
            (vec!["dcgm-paused".into()], 1)
        );
        assert!(
            node.audit()
                .iter()
                .any(|line| line.contains("event=undo-failed"))
        );
        node.set("faults/dcgmi-resume", "239");
        assert!(
            node.as_operator("slurm-nsys restore")
                .exits(1)
                .stderr
                .contains("kept for another try")
        );
        node.clear_faults();
        node.as_operator(&format!("{HELPER} reap")).exits(0);
        node.assert_unchanged();
    }
}

#[test]
fn a_pause_is_forgotten_only_when_its_engine_is_gone() {
    let node = GpuNode::new(&GRANT_ALL.replace("[dcgm]", "[dcgm]\nhost = 'localhost:5557'"));
    let engine = std::net::TcpListener::bind("127.0.0.1:5557").unwrap();
    let (_, step) = node.start("job", EVERYTHING);
    node.set("faults/dcgmi-resume", "235");
    node.finish("job", step).exits(0);
    let kept = node.entries();
    drop(engine);
    assert!(
        matches!(&kept[..], [entry] if entry.starts_with("paused")),
        "{kept:?}"
    );
    node.as_operator(&format!("{HELPER} reap")).exits(0);
    assert!(node.entries().is_empty());
}

#[test]
fn perf_closes_when_the_job_is_suspended() {
    let (node, id, step) = holding("");
    let job = id.split('.').next().unwrap();
    node.site.sh(&format!("scontrol suspend {job}")).exits(0);
    node.await_unchanged();
    node.site.sh(&format!("scontrol resume {job}")).exits(0);
    node.finish("job", step)
        .exits(0)
        .says("ended before the capture did");
}

#[test]
fn perf_is_not_opened_for_a_step_that_ended_during_a_slow_command() {
    let node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    node.set("faults/systemctl-start", "hold");
    let mut call = step.call(0, ACQUIRE);
    node.await_call("start -- nvidia-persistenced");
    node.user.sh(&format!("scancel {}", step.id)).exits(0);
    wait_until("the step has gone", || {
        !std::path::Path::new(&step.folder).exists()
    });
    node.clear_faults();
    assert!(call.reply().contains("no-perf=the lease has ended") && node.calls("dcgmi") == 0);
    call.release(&node);
}

#[test]
fn a_full_run_stops_no_undo_and_allows_no_unrecorded_change() {
    struct Mounted<'a>(&'a GpuNode);
    impl Drop for Mounted<'_> {
        fn drop(&mut self) {
            self.0.as_operator("umount -l /run/slurm-nsys");
        }
    }
    let node = GpuNode::new(GRANT_ALL);
    node.as_operator("mount -t tmpfs -o size=64k,nr_inodes=40,mode=755 small /run/slurm-nsys")
        .exits(0);
    let _unmount = Mounted(&node);
    let fill = || {
        node.as_operator(
            "sh -c 'cd /run/slurm-nsys; cat /dev/zero >>blocks; while mktemp -p .; do :; done'",
        )
    };
    let (_, step) = node.start("job", EVERYTHING);
    node.assert_all_taken();
    fill();
    node.finish("job", step).exits(0);
    node.assert_unchanged();

    // With a few more free files each time, the lack of room falls on each write in turn.
    for spare in [0, 3, 4, 5, 6, 7, 8, 9, 10] {
        wait_until("the record is gone", || {
            node.as_operator("ls /run/slurm-nsys/steps")
                .stdout
                .is_empty()
        });
        fill();
        node.as_operator(&format!(
            "sh -c 'cd /run/slurm-nsys; : >blocks; ls tmp.* | head -{spare} | xargs rm -f'"
        ))
        .exits(0);
        node.user
            .sh(&format!(
                "srun -w n1 --nsys-use=/none {EVERYTHING} echo ran"
            ))
            .exits(0)
            .prints("ran\n");
        node.assert_unchanged();
    }
    assert!(
        node.audit()
            .iter()
            .any(|line| line.contains("No space left"))
    );
    assert_nodes_are_healthy();
}

#[test]
fn corrupt_state_files_lose_no_undo() {
    let node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    let call = step.call(0, ACQUIRE).granted(&node);
    let corrupt =
        format!("touch {LEASES}/junk; find /nodes/n1/run/ -type f -exec shred -n1 -s 5000 {{}} +");
    node.site.sh(&corrupt).exits(0);
    call.signal(Signal::SIGKILL);
    call.end();
    node.as_operator("slurm-nsys restore").exits(0);
    assert_eq!(
        (node.changes(), node.entries()),
        (vec![], vec!["junk".into()])
    );
    assert!(
        node.as_operator("slurm-nsys status")
            .exits(1)
            .stdout
            .contains("junk: not an entry of this release")
    );
    std::fs::remove_file(format!("{LEASES}/junk")).unwrap();
    step.call(1, ACQUIRE).refused(&node, "no step of yours");
}

#[test]
fn what_an_operator_changed_meanwhile_stays() {
    let (node, _, step) = holding("");
    node.set_level(1);
    node.set("units/nvidia-dcgm-exporter.service", "masked");
    node.as_operator("systemctl restart nvidia-persistenced.service")
        .exits(0);
    node.finish("job", step).exits(0);
    let kept = [
        "nvidia-persistenced.service active",
        "nvidia-dcgm-exporter.service masked",
        "level 1",
    ];
    assert!(
        node.changes().ends_with(&kept.map(String::from))
            && !node.is_paused()
            && node.entries().is_empty()
    );
}

#[test]
fn max_lease_ends_the_leases_and_no_later_call_or_step_extends_it() {
    let node = GpuNode::new(&format!("{GRANT_ALL}max_lease = '4s'"));
    let job = node.allocate_whole();
    let options = format!("--jobid={job} -n1 --overlap --nsys-gpu-metrics");
    let (_, first) = node.start("first", &options);
    std::thread::sleep(std::time::Duration::from_secs(1));
    let (_, second) = node.start("second", &options);
    let mut deadlines: Vec<String> = node
        .entries()
        .iter()
        .filter(|entry| entry.starts_with("holder"))
        .map(|entry| entry.rsplit(',').next().unwrap().into())
        .collect();
    deadlines.dedup();
    assert!(deadlines.len() <= 1, "{deadlines:?}");
    node.await_unchanged();
    node.finish("first", first)
        .exits(0)
        .says("ended before the capture did");
    node.finish("second", second).exits(0);
    node.user
        .sh(&format!("srun {options} true"))
        .exits(0)
        .says("perf_event_paranoid is 3, and the helper refused: this job has used up");
    assert_eq!(node.calls("--pause"), 1);
}

#[test]
fn restore_succeeds_with_the_step_frozen_during_an_acquire() {
    // The first holds the helper while it is still in the job's cgroup, the second under the lock.
    for (fault, call) in [("nvml-init", "nvml init"), ("dcgmi-pause", "--pause")] {
        let node = GpuNode::new(GRANT_ALL);
        let step = Step::new(&node);
        node.set(&format!("faults/{fault}"), "hold");
        let acquire = step.call(0, ACQUIRE);
        node.await_call(call);
        node.user
            .sh(&format!("scancel -s STOP {}", step.id))
            .exits(0);
        node.clear_faults();
        node.as_operator("slurm-nsys restore").exits(0);
        node.assert_unchanged();
        node.user
            .sh(&format!("scancel -s CONT {}", step.id))
            .exits(0);
        acquire.release(&node);
    }
}

#[test]
fn leases_last_between_manual_windows_and_end_when_stop_ends_collection_for_good() {
    let node = GpuNode::new(GRANT_ALL);
    let (id, step) = node.start("manual", "--exclusive --nsys-capture=manual");
    node.user
        .sh(&format!("slurm-nsys start {id} && slurm-nsys stop {id}"))
        .exits(0);
    assert_eq!(node.level(), 2);
    node.finish("manual", step).exits(0);
    let (id, step) = node.start("all", "--exclusive");
    assert_eq!(node.level(), 2);
    node.user.sh(&format!("slurm-nsys stop {id}")).exits(0);
    node.assert_unchanged();
    node.finish("all", step).exits(0);
}
