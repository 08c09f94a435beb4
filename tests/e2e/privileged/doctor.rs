//! `slurm-nsys doctor` on a node with GPUs, a policy and the helper.

use crate::doctor::{DOCTOR, IN_JOB, Report, doctor, wrap_nsys};
use crate::support::{GRANT_ALL, GpuNode, HELPER, LEASES, POLICY, gpu};
use std::process::{Child, Command};

const TIMER: &str = "/nodes/n1/gpu/units/slurm-nsys-reap.timer";
/// With the nsys of `wrap_nsys`, and GPU 0.
const WRAPPED: &str = "PATH=$PWD/bin:$PATH CUDA_VISIBLE_DEVICES=0";
const OFFERED: &str = "0: Ampere GA100 | A100 PCI[0000:53:00.0]";
const REFUSED: &str =
    "Some GPUs are not supported:\\n\\tA100 PCI[0000:53:00.0] - Already under profiling";
const DENIED: &str =
    "Some GPUs are not supported:\\n\\tA100 PCI[0000:53:00.0] - Insufficient privilege";

fn with_timer(policy: &str) -> GpuNode {
    let mut node = GpuNode::new(policy);
    node.site.write(TIMER, "active 1");
    node
}

#[track_caller]
fn as_operator(node: &GpuNode) -> Report {
    Report::settled(|| node.as_operator(DOCTOR))
}

/// In a job whose nsys says this of its GPUs, and has its importer.
#[track_caller]
fn with_listing(node: &GpuNode, listing: &str, options: &str) -> Report {
    wrap_nsys(
        &node.user,
        &format!("case $* in *=help) printf '{listing}\\n'; exit;; esac"),
    );
    node.user
        .sh("ln -sf /opt/nsys/*/QdstrmImporter bin")
        .exits(0);
    doctor(
        &node.user,
        &format!("{WRAPPED} srun -w n1 {options} {DOCTOR}"),
    )
}

/// A process of root's with the name of one of DCGM's.
struct Daemon(Child);

impl Daemon {
    fn start(node: &GpuNode, name: &str, arguments: &[&str]) -> Daemon {
        node.site
            .sh(&format!(
                "mkdir -p /var/tmp/doctor; cp /bin/sh /var/tmp/doctor/{name}"
            ))
            .exits(0);
        let mut command = Command::new(format!("/var/tmp/doctor/{name}"));
        Daemon(
            command
                .args(["-c", "read _"])
                .args(arguments)
                .stdin(std::process::Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn a_node_that_grants_all_is_healthy_and_nothing_on_it_is_changed() {
    let node = with_timer(&format!("{GRANT_ALL}perf_job_level = 1"));
    let _daemons = ["dcgm-exporter", "nv-hostengine"].map(|name| Daemon::start(&node, name, &[]));
    let report = with_listing(&node, REFUSED, "");
    assert!(
        report.json["state"] == "ok" || report.json["state"] == "note",
        "{}",
        report.output
    );
    report
        .has("ok", "helper", "setuid root")
        .has("ok", "timer", "active")
        .has(
            "ok",
            "policy.grant",
            "rule 1 (partition main, not exclusive) grants you persistenced, dcgm_pause",
        )
        .has(
            "ok",
            "perf",
            "is 3; --nsys-sample can be none, user, kernel; with --exclusive also system",
        )
        .has("ok", "gpu.persistence", "switched on while a job profiles")
        .has("ok", "dcgm.exporter", "is stopped while")
        .has("ok", "dcgm.engine", "is paused while");
    as_operator(&node).exits(0).has("ok", "leases", "none").has(
        "ok",
        "policy.grant",
        "the rules for n1 grant persistenced",
    );
    node.assert_unchanged();
    let calls = node.get("calls");
    let only_looks =
        |call: &str| call == "nvml init" || call.starts_with("systemctl --no-ask-password show");
    assert!(
        !calls.is_empty() && calls.lines().all(only_looks) && node.audit().is_empty(),
        "{calls}"
    );
}

#[test]
fn a100s_that_are_not_supported_get_the_exporter_first_though_dcgm_is_stopped() {
    let mut node = with_timer("version = 1");
    let exporter = Daemon::start(&node, "dcgm-exporter", &[]);
    let cause = format!(
        "dcgm-exporter (pid {}) runs. It has a DCGM engine of its own",
        exporter.0.id()
    );
    let report =
        (with_listing(&node, REFUSED, "")
            .exits(0)
            .begins("warning", "dcgm.exporter", &cause))
        .has(
            "warning",
            "dcgm.exporter",
            "DCGM service stopped. [operator] Add its unit to the policy's stop_units",
        )
        .has("ok", "dcgm.engine", "does not run");
    assert_eq!(report.state("gpu.metrics"), "");
    with_listing(&node, OFFERED, "").has("ok", "gpu.metrics", "1 GPU");
    // The site now means metrics to work, but pausing DCGM will not do it.
    node.site
        .write(POLICY, "version = 1\n[[rule]]\ndcgm_pause = 'always'");
    with_listing(&node, REFUSED, "")
        .exits(1)
        .begins("problem", "dcgm.exporter", &cause);
    as_operator(&node)
        .exits(0)
        .begins("warning", "dcgm.exporter", &cause);
    node.set("model", "h100");
    assert_eq!(as_operator(&node).state("dcgm.exporter"), "");

    node.set("model", "a100");
    drop(exporter);
    let _remote = Daemon::start(&node, "dcgm-exporter", &["-r", "localhost"]);
    let impostor = node
        .user
        .start("cp /bin/sh dcgm-exporter; ./dcgm-exporter -c 'echo >up; until [ -e done ]; do sleep 0.1; done'");
    node.user.await_line("up");
    let report = with_listing(&node, REFUSED, "");
    node.user.write("done", "");
    impostor.finish();
    assert_eq!(
        report
            .has("warning", "gpu.metrics", "Another profiler probably holds")
            .state("dcgm.exporter"),
        ""
    );
}

#[test]
fn a_setuid_program_under_an_engines_name_does_not_fail_the_health_check() {
    let node = with_timer("version = 1\n[dcgm]\ndcgmi = '/none'\n[[rule]]\ndcgm_pause = 'always'");
    let engine = Daemon::start(&node, "nv-hostengine", &[]);
    as_operator(&node)
        .exits(1)
        .begins("problem", "dcgm.engine", "dcgmi is missing");
    node.site
        .sh("chmod 4700 /var/tmp/doctor/nv-hostengine")
        .exits(0);
    let report = as_operator(&node);
    drop(engine);
    node.site.sh("rm /var/tmp/doctor/nv-hostengine").exits(0);
    report.exits(0).has("ok", "dcgm.engine", "does not run");
}

#[test]
fn nsys_2020_3_on_a_v100_node_comes_first_with_a_fix_that_needs_no_root() {
    let node = with_timer("version = 1");
    node.set("model", "v100");
    node.set("driver/nvidia/params", "RmProfilingAdminOnly: 1\n");
    let with = |script: &str| {
        wrap_nsys(&node.user, script);
        doctor(&node.user, &format!("{WRAPPED} {IN_JOB}"))
    };
    (with("echo NVIDIA Nsight Systems version 2020.3.2.6-87e152c; exit").exits(1))
        .begins(
            "problem",
            "nsys.version",
            "nsys 2020.3.2.6-87e152c on n1 is older than 2022.2",
        )
        .has(
            "problem",
            "nsys.version",
            "[user] Unpack a later one in your home folder, which needs no root",
        )
        .has("problem", "nsys.version", "a release before 2025.4")
        .has("note", "gpu.persistence", "but profiles work")
        .has("note", "gpu.metrics", "older than Turing");
    let too_new = with("[ $1 = --version ] && echo version 2025.4.1 && exit");
    let run = node.user.sh(&format!(
        "{WRAPPED} srun -w n1 --nsys=nvtx --nsys-sample=none --nsys-gpu-metrics true"
    ));
    too_new
        .begins("problem", "nsys.version", "to have dropped GPUs")
        .echoed_by("nsys.version", run);
}

#[test]
fn device_5_beside_two_gpus_with_mig_comes_first_with_its_uuid() {
    let node = with_timer("version = 1");
    let with = |value: &str| {
        doctor(
            &node.user,
            &format!("CUDA_VISIBLE_DEVICES={value} {IN_JOB}"),
        )
    };
    with("5").exits(0).has("ok", "gpu.visible", "names 1 GPU");
    node.set("model", "mig");
    (with("5").exits(1).begins(
        "problem",
        "gpu.visible",
        &format!("[user] Set it to {}.", gpu(5)),
    ))
    .has(
        "ok",
        "gpu.driver",
        "8 GPUs of compute capability 8.0, CUDA 12.8; MIG splits GPU 6 into 2, GPU 7 into 2",
    )
    .echoed_by(
        "gpu.visible",
        node.user
            .sh("CUDA_VISIBLE_DEVICES=5 srun -w n1 --nsys --nsys-use=/none true"),
    );
    with(&gpu(5))
        .exits(0)
        .has("ok", "gpu.visible", "names 1 GPU");
    with("9").begins("warning", "gpu.visible", "names no GPU");
}

#[test]
fn what_a_job_would_be_refused_is_told_in_the_runners_words() {
    let node = with_timer(
        "version = 1\n[[rule]]\nusers = ['user2']\npersistenced = true\n[[rule]]\ndcgm_pause = 'exclusive'",
    );
    let _engine = Daemon::start(&node, "nv-hostengine", &[]);
    let no_pause = "GPU metrics may fail on n1: the policy lets you pause DCGM only in a job with --exclusive.";
    let no_samples =
        "no CPU samples on n1: perf_event_paranoid is 3, and the policy does not let you lower it.";
    let run = || {
        node.user.sh(&format!(
            "{WRAPPED} srun -w n1 --nsys=nvtx --nsys-gpu-metrics true"
        ))
    };
    (with_listing(&node, REFUSED, "").exits(0).begins(
        "warning",
        "dcgm.engine",
        "[user] Pass --exclusive",
    ))
    .has(
        "warning",
        "perf",
        "--nsys-sample can be none. [operator] Ask your operators about perf_job_level = 2",
    )
    .has("warning", "dcgm.engine", no_pause)
    .has("warning", "perf", no_samples)
    .echoed_by("gpu.persistence", run().says(no_pause).says(no_samples));
    with_listing(&node, REFUSED, "--exclusive")
        .has("ok", "dcgm.engine", "paused")
        .has("ok", "policy.grant", "main, exclusive");
    node.set("driver/nvidia/params", "RmProfilingAdminOnly: 1\n");
    node.set("changed/mode-0", "");
    (with_listing(&node, DENIED, "").begins("warning", "gpu.counters", "RmProfilingAdminOnly"))
        .has("ok", "gpu.persistence", "on [")
        .echoed_by("gpu.counters", run());
}

#[test]
fn nsys_has_the_last_word_on_the_counters_whatever_the_driver_and_dcgm_suggest() {
    let node = with_timer("version = 1\n[[rule]]\ndcgm_pause = 'always'");
    node.set("driver/nvidia/params", "RmProfilingAdminOnly: 1\n");
    with_listing(&node, OFFERED, "")
        .has("ok", "gpu.counters", "nsys can read them")
        .has("ok", "gpu.metrics", "1 GPU");
    as_operator(&node).has("warning", "gpu.counters", "GPU metrics may fail on n1");
    let _engine = Daemon::start(&node, "nv-hostengine", &[]);
    with_listing(&node, "Something new", "").has(
        "warning",
        "gpu.metrics",
        "nsys says \"Something new\"",
    );
}

#[test]
fn an_unsure_order_of_gpus_and_the_libcuda_of_cuda_jl_are_told_in_the_runners_words() {
    let node = with_timer("version = 1");
    node.set("model", "mixed");
    wrap_nsys(&node.user, "case $* in *--output=*) exit 1;; esac");
    node.user.write("bin/libcupti.so.12.8", "");
    node.user.write(
        "Manifest.toml",
        "[[deps.CUDA_Driver_jll]]\nversion = '0.13.1+0'\n",
    );
    let run = || {
        node.user.sh(&format!(
            "JULIA_PROJECT=. {WRAPPED} srun -w n1 --nsys=cuda true"
        ))
    };
    (doctor(&node.user, &format!("JULIA_PROJECT=. {WRAPPED} {IN_JOB}")))
        .has("warning", "gpu.visible", "CUDA_DEVICE_ORDER=PCI_BUS_ID")
        .has("warning", "nsys.driver", "its own libcuda, which has 12.9")
        .echoed_by("gpu.visible", run())
        .echoed_by("nsys.driver", run());
}

#[test]
fn the_install_is_chosen_by_the_gpus_and_compared_with_the_driver() {
    let mut node = with_timer("version = 1");
    wrap_nsys(
        &node.user,
        "[ $1 = --version ] && echo version 2024.1 && exit",
    );
    let own = format!("{}/bin/nsys", node.user.folder.display());
    let new =
        "version = 1\n[[nsys]]\npath = '/opt/nsys/bin/nsys'\nmin_compute_capability = '7.5'\n";
    node.site
        .write(POLICY, format!("{new}[[nsys]]\npath = '{own}'"));
    doctor(&node.user, IN_JOB).has("ok", "nsys.found", "/opt/nsys/bin/nsys");
    node.set("model", "v100");
    node.user.write("bin/libcupti.so.12.4", "");
    doctor(&node.user, IN_JOB)
        .has("ok", "nsys.found", &own)
        .has(
            "warning",
            "nsys.driver",
            "up to 12.4, but the driver on n1 has 12.8",
        );
    node.user.write("bin/libcupti.so.12.10", "");
    doctor(&node.user, IN_JOB).has("ok", "nsys.driver", "12.10");
    node.site.write(POLICY, new);
    as_operator(&node).begins(
        "problem",
        "nsys.found",
        "fits the GPUs on n1. It lists /opt/nsys/bin/nsys. [operator]",
    );
}

#[test]
fn a_broken_helper_program_or_timer_is_a_problem_only_where_it_is_needed() {
    let mut node = with_timer(&format!("{GRANT_ALL}perf_job_level = 2"));
    let after = |script: &str| {
        Report::settled(|| node.as_operator(&format!("unshare -m sh -c '{script} && {DOCTOR}'")))
    };
    after(&format!(
        "mount -B {HELPER} {HELPER} && mount -o remount,bind,nosuid {HELPER}"
    ))
    .begins("problem", "helper", "mounted nosuid");
    (after("mount -t tmpfs none /usr/libexec/slurm-nsys").begins(
        "problem",
        "programs",
        "task, prepare, sweeper, libnsys_perf.so, libnsys_guard.so",
    ))
    .has("problem", "helper", "is missing");
    doctor(
        &node.user,
        &format!("srun -w n1 setpriv --no-new-privs {DOCTOR}"),
    )
    .begins("problem", "helper", "no_new_privs");
    for (state, text) in [
        ("inactive", "is inactive"),
        ("masked", "systemctl unmask"),
        ("", "is not installed"),
    ] {
        node.site.write(TIMER, state);
        as_operator(&node).begins("problem", "timer", text);
    }
    node.site.remember(HELPER);
    node.site.sh(&format!("chmod 4775 {HELPER}")).exits(0);
    as_operator(&node).begins("problem", "helper", "can be written by others");
    node.site.sh(&format!("chmod 755 {HELPER}")).exits(0);
    (doctor(&node.user, IN_JOB).begins("problem", "helper", "not setuid root (owner 0, mode 755)"))
        .has("warning", "perf", "the helper cannot act");
    doctor(&node.user, DOCTOR).exits(0);
    node.site
        .write(POLICY, format!("{GRANT_ALL}nodes = ['n2']"));
    as_operator(&node)
        .exits(0)
        .has("ok", "helper", "not needed");
}

#[test]
fn the_policy_is_checked_and_decides_by_what_slurm_knows_of_the_job() {
    let rules = "[[rule]]\npartitions = ['debug']\nallow = false\n[[rule]]\naccounts = ['lab']\nperf_job_level = 1";
    let mut node = with_timer(&format!("version = 1\n{rules}"));
    let with = |options: &str| {
        doctor(
            &node.user,
            &format!("srun -w n1 {options} env SLURM_JOB_ACCOUNT=lab SQUEUE_USERS=root {DOCTOR}"),
        )
    };
    with("-p debug").begins(
        "problem",
        "policy.grant",
        "rule 1 of the policy does not allow you",
    );
    with("-A lab")
        .has("ok", "policy.grant", "rule 2 (account lab, partition main")
        .has("ok", "perf", "user, kernel");
    with("")
        .has("ok", "policy.grant", "no rule matches")
        .has("warning", "perf", "no CPU samples");
    doctor(&node.user, DOCTOR)
        .exits(0)
        .has("note", "policy.grant", "srun slurm-nsys doctor");

    node.site
        .write(POLICY, "version = 1\n[[rule]]\nusers = ['gone']");
    (doctor(&node.user, DOCTOR).begins("problem", "policy.grant", "'gone' is unknown")).has(
        "warning",
        "policy.file",
        "blocks this rule",
    );
    node.site
        .write(POLICY, "version = 1\n[[rule]]\nalow = true");
    as_operator(&node).begins(
        "problem",
        "policy.file",
        "line 3, column 1: unknown key 'alow'",
    );
}

#[test]
fn a_live_lease_is_fine_and_a_stale_one_is_a_problem_that_is_left_alone() {
    let node = with_timer(GRANT_ALL);
    let (_, step) = node.start("job", "--nsys-sample=none");
    as_operator(&node).exits(0).has("ok", "leases", "1 in use");
    node.finish("job", step).exits(0);
    node.await_unchanged();
    let stale = "perf,7,0,3,2001,ann,3,1";
    node.site.sh(&format!("touch {LEASES}/{stale}")).exits(0);
    as_operator(&node).begins(
        "problem",
        "leases",
        "perf_event_paranoid 3 -> 1 (for ann, step 7.0, task 3)",
    );
    doctor(&node.user, IN_JOB)
        .exits(0)
        .has("note", "leases", "only root");
    assert_eq!(node.entries(), [stale]);
}

#[test]
fn nvml_systemctl_and_slurmctld_that_hang_are_reported_and_the_rest_is_still_checked() {
    let node = with_timer(&format!("{GRANT_ALL}partitions = ['main']"));
    for call in ["nvml-init", "systemctl-show"] {
        node.set(&format!("faults/{call}"), "hold");
    }
    node.set("driver/nvidia/params", "RmProfilingAdminOnly: 1\n");
    let step = node.user.start(&format!(
        "srun -w n1 sh -c 'echo >up; until [ -e go ]; do sleep 0.1; done; {DOCTOR}; echo >end'"
    ));
    node.user.await_line("up");
    let end = format!(
        "cd {}; touch go; timeout 60 sh -c 'until [ -e end ]; do sleep 0.1; done'",
        node.user.folder.display()
    );
    node.site
        .sh(&format!(
            "pid=$(cat /run/slurmctld.pid); kill -STOP $pid; {end}; kill -CONT $pid"
        ))
        .exits(0);
    (Report::of(step.finish())
        .exits(0)
        .has("warning", "gpu.counters", "RmProfilingAdminOnly"))
    .has("unknown", "gpu.driver", "NVML did not answer within 1.5 s")
    .has("unknown", "timer", "systemctl did not answer")
    .has("unknown", "policy.grant", "squeue did not answer");
    node.clear_faults();
    node.set("faults/nvml-init", "9");
    as_operator(&node).begins("problem", "gpu.driver", "NVML failed");
}

#[test]
fn root_does_not_load_an_nvml_that_a_user_can_change_or_pass_it_any_variable() {
    let mut node = with_timer("version = 1");
    node.as_operator(&format!("env __NVML_DBG_FILE=/tmp/doctor.log {DOCTOR}"));
    assert_eq!(node.seen("nvml-init", "env"), [""; 0]);
    node.user
        .sh("cp -L /usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1 nvml.so")
        .exits(0);
    node.site.write(
        POLICY,
        format!(
            "version = 1\nnvml.library = '{}/nvml.so'",
            node.user.folder.display()
        ),
    );
    node.set("calls", "");
    as_operator(&node)
        .exits(0)
        .has("unknown", "gpu.driver", "root does not load");
    assert_eq!(node.calls("nvml"), 0);
    doctor(&node.user, IN_JOB).has("ok", "gpu.driver", "8 GPUs");
}
