//! The lease on the GPUs' counters. These tests show our bookkeeping and the kernel's ACL, but not
//! that a real driver or nsys accepts the grant.

use crate::doctor::{DOCTOR, doctor, wrap_nsys};
use crate::support::{DEVICE, GpuNode, HELPER, NewDriver, Step, gpu, wait_until};
use nix::sys::signal::Signal;

const METRICS: &str = "--nsys-capture=none --nsys-gpu-metrics";
/// With `allowed` set to 0, the step has GPU 0, and a device cgroup hides the others.
const OWN_GPU: &str = "SLURM_STEP_GPUS=0";

fn granting(when: &str) -> GpuNode {
    GpuNode::new(&format!(
        "version = 1\n[[rule]]\ngpu_counters = '{when}'\ndcgm_pause = 'always'"
    ))
}

/// A step that reads the node, and so fails without the counters.
fn reading(options: &str) -> String {
    format!("srun -w n1 {options} {METRICS} cat {DEVICE}")
}

#[test]
fn only_the_jobs_user_can_open_the_node_and_only_during_the_step() {
    let node = granting("exclusive");
    let driver = NewDriver::on(&node);
    let before = driver.permissions();
    let (_, step) = node.start("job", &format!("--exclusive -n2 {METRICS}"));
    wait_until("both hold it", || node.holders() == 2);
    assert!(driver.readers() == "user1" && node.is_paused());
    let status = node.as_operator("slurm-nsys status").exits(0).stdout;
    assert!(
        status.contains(": dcgm gpu_counters")
            && status.contains(&format!("uid 2001 may read {DEVICE}")),
        "{status}"
    );
    node.finish("job", step).exits(0).never_says("nsys:");
    node.await_unchanged();
    assert_eq!(driver.permissions(), before);
    for event in ["event=change", "event=undo"] {
        let is_it = |line: &&String| line.contains(event) && line.contains("resource=gpu_counters");
        assert_eq!(node.audit().iter().filter(is_it).count(), 1);
    }

    node.set("calls", "");
    node.user
        .sh(&reading(""))
        .fails()
        .says("only in a job with --exclusive");
    assert_eq!(node.calls("--pause"), 0);
    let explained = node
        .site
        .sh("slurm-nsys policy explain --user user1 --exclusive")
        .stdout;
    assert!(explained.contains("gpu_counters     yes\n"), "{explained}");
}

#[test]
fn nsys_is_asked_about_metrics_only_once_the_counters_are_open() {
    let node = granting("exclusive");
    let _driver = NewDriver::on(&node);
    let (offered, denied) = (
        "0: A100 PCI[0000:53:00.0]",
        "Some GPUs are not supported: A100 PCI[0000:53:00.0] - Insufficient privilege",
    );
    let listing = format!("cat {DEVICE} 2>/dev/null && echo '{offered}' || echo '{denied}'");
    let drop_flag = "for word; do shift; case $word in --gpu-metrics*) ;; *) set -- \"$@\" \"$word\";; esac; done";
    node.user.write(
        "wrapper",
        format!(
            "#!/bin/sh\ncase $* in *=help) {listing}; exit;; esac\n{drop_flag}\nexec nsys \"$@\"\n"
        ),
    );
    let srun = "CUDA_VISIBLE_DEVICES=0 srun -w n1 --nsys=nvtx --nsys-sample=none --nsys-use=./wrapper --nsys-gpu-metrics";
    node.user
        .sh(&format!("{srun} --exclusive --nsys-strict true"))
        .exits(0);
    assert_eq!(
        node.user.only_rank().manifest["granted"]["leases"],
        serde_json::json!(["dcgm", "gpu_counters"])
    );
    node.assert_unchanged();
    node.user
        .sh(&format!("{srun} true"))
        .exits(0)
        .says("Insufficient privilege")
        .says("only in a job with --exclusive");
}

#[test]
fn each_user_has_the_counters_until_their_last_step_ends() {
    let node = granting("always");
    let driver = NewDriver::on(&node);
    node.set("allowed", "0");
    let program = "sh -c 'echo >$0; until [ -e $0.done ]; do sleep 0.1; done'";
    let [first, second] = ["first", "second"].map(|name| {
        let step = node
            .user
            .start(&format!("{OWN_GPU} srun -w n1 {METRICS} {program} {name}"));
        node.user.await_line(name);
        step
    });
    let (other, others_step) = node.start_as_user2(OWN_GPU, METRICS);
    node.finish("first", first).exits(0);
    wait_until("it has let go", || node.holders() == 2);
    assert_eq!(driver.readers(), "user1 user2");
    node.finish("second", second).exits(0);
    wait_until("user1 is out", || driver.readers() == "user2");
    other.write("done", "");
    others_step.finish().exits(0);
    node.await_unchanged();
    assert_eq!(driver.permissions(), "400\n\n");
}

#[test]
fn a_job_that_reaches_shared_gpus_needs_the_whole_node_even_under_always() {
    let node = granting("always");
    let _driver = NewDriver::on(&node);
    let is_refused = |variables: &str| {
        node.user
            .sh(&format!("{variables} {}", reading("")))
            .fails()
            .says("GPUs that other jobs can use");
    };
    is_refused(&format!("{OWN_GPU} CUDA_VISIBLE_DEVICES=0"));
    node.set("model", "mig");
    node.set("allowed", "6");
    is_refused(OWN_GPU);
    node.user.sh(&reading("--exclusive")).exits(0);
}

#[test]
fn the_sites_own_entries_survive_and_are_never_overruled() {
    let node = granting("exclusive");
    let driver = NewDriver::on(&node);
    for (uid, permissions, mask, refusal) in [
        (2002, 6, 6, None),
        (2001, 4, 4, None),
        (2002, 0, 0, None),
        (2001, 0, 4, Some("excludes you")),
        (2002, 4, 0, Some("forbids reading")),
    ] {
        driver.set_acl(uid, permissions, mask);
        let before = driver.permissions();
        let run = node.user.sh(&reading("--exclusive"));
        match refusal {
            None => run.exits(0),
            Some(why) => run.fails().says(why),
        };
        node.await_unchanged();
        assert_eq!(driver.permissions(), before);
    }
}

#[test]
fn a_node_that_is_not_prepared_or_not_the_drivers_is_left_alone() {
    let node = granting("exclusive");
    let driver = NewDriver::on(&node);
    let step = Step::with(&node, "--exclusive --nsys-gpu-metrics --nsys-use=/none");
    let is_refused = |reason: &str| {
        let script = format!(
            "exec $HELPER acquire $TASK 0 dcgm counters closed {}",
            gpu(0)
        );
        step.call(0, &script).refused(&node, reason);
        node.site.sh("chmod 755 /dev/nvidia-caps").exits(0);
        driver.reset();
    };
    driver.set_modify(1);
    is_refused("DeviceFileModify");
    for (script, reason) in [
        ("rm $0", "is missing (slurm-nsys-counters.service"),
        ("mv $0 $0.real; ln -s $0.real $0", "not root's device node"),
        ("rm $0; mknod -m 400 $0 c 1 5", "not root's device node"),
        ("rm $0; touch $0", "not root's device node"),
        ("chown user2 $0", "not root's device node"),
        ("chmod 777 /dev/nvidia-caps", "can be written"),
    ] {
        node.site.sh(&script.replace("$0", DEVICE)).exits(0);
        is_refused(reason);
    }
    node.site
        .sh("rm /nodes/n1/gpu/driver/nvidia/capabilities/*")
        .exits(0);
    is_refused("came with R610");
    assert_eq!(node.calls("dcgmi"), 0);
}

#[test]
fn on_an_older_driver_nothing_changes_and_the_sites_choices_are_named() {
    let node = granting("exclusive");
    node.set("driver/nvidia/params", "RmProfilingAdminOnly: 1\n");
    node.user
        .sh(&format!("srun -w n1 --exclusive {METRICS} true"))
        .exits(0)
        .says("Only from driver R610 on");
    assert_eq!((node.get("calls").as_str(), node.audit().len()), ("", 0));
    let report = node.as_operator("slurm-nsys doctor").stdout;
    assert!(
        report.contains("prolog") && report.contains("R610"),
        "{report}"
    );
}

#[test]
fn the_doctor_says_whether_the_counters_would_be_leased() {
    let node = granting("exclusive");
    let driver = NewDriver::on(&node);
    wrap_nsys(
        &node.user,
        "case $* in *=help) echo 'Some GPUs are not supported: Insufficient privilege'; exit;; esac",
    );
    let in_job = |options| {
        doctor(
            &node.user,
            &format!("PATH=$PWD/bin:$PATH srun -w n1 {options} {DOCTOR}"),
        )
    };
    in_job("--exclusive").has("ok", "gpu.counters", "is opened to a job's user");
    in_job("").has("warning", "gpu.counters", "only in a job with --exclusive");
    driver.set_modify(1);
    in_job("--exclusive").has("warning", "gpu.counters", "DeviceFileModify");
}

#[test]
fn the_entry_goes_whatever_happens_during_the_lease_but_an_open_descriptor_stays() {
    let node = granting("exclusive");
    let driver = NewDriver::on(&node);
    let step = Step::with(&node, "--exclusive --nsys-gpu-metrics --nsys-use=/none");
    for meanwhile in [
        "true".into(),
        // This is what nvidia-modprobe does once a reload of the driver has switched Modify on.
        format!("chmod 400 {DEVICE}"),
        format!("rm {DEVICE}; mknod -m 400 {DEVICE} c 1 3"),
        "rm /nodes/n1/gpu/driver/nvidia/capabilities/*".into(),
    ] {
        let mut call = step.call(
            0,
            &format!("exec $HELPER acquire $TASK 0 counters {}", gpu(0)),
        );
        assert!(call.reply().contains("lease=gpu_counters") && driver.readers() == "user1");
        let reader = node.user.start(&format!("exec <{DEVICE}; echo >open; until [ -e reader.done ]; do sleep 0.1; done; cat && rm open reader.done"));
        node.user.await_line("open");
        node.site.sh(&meanwhile).exits(0);
        call.signal(Signal::SIGKILL);
        call.end();
        node.as_operator(&format!("{HELPER} reap")).exits(0);
        node.assert_unchanged();
        assert_eq!(driver.permissions(), "400\n\n", "{meanwhile}");
        node.finish("reader", reader).exits(0);
    }
}
