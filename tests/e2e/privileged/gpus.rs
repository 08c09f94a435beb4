//! The task's GPUs, and what nsys is asked about them.

use crate::support::{GpuNode, Output, POLICY, gpu};
use serde_json::json;

#[test]
fn cuda_visible_devices_is_read_in_every_form_and_never_changed() {
    let node = GpuNode::new("version = 1");
    node.set("model", "mig");
    let old_mig = format!("MIG-{}/1/0", gpu(7));
    let cases: [(&str, &str, &[usize]); 7] = [
        ("", "5,2", &[5, 2]),
        ("", &gpu(3), &[3]),
        ("", "GPU-1,GPU-40c0", &[1, 4]),
        (
            "",
            "MIG-61c0ffee-1111-2222-3333-444444444444,MIG-63c0",
            &[6],
        ),
        ("", &old_mig, &[7]),
        // Under a device cgroup Slurm numbers the step's GPUs from 0.
        ("2 5", "1", &[5]),
        ("2 5 counted", "0,1", &[2, 5]),
    ];
    for (allowed, value, expected) in cases {
        node.set("allowed", allowed);
        let profile =
            "srun -w n1 --nsys-gpu-metrics --nsys-use=/none printenv CUDA_VISIBLE_DEVICES";
        node.user
            .sh(&format!(
                "rm -rf nsys-*; CUDA_VISIBLE_DEVICES={value} {profile}"
            ))
            .prints(&format!("{value}\n"));
        assert_eq!(
            node.user.only_rank().manifest["gpus"],
            json!(expected.iter().copied().map(gpu).collect::<Vec<_>>()),
            "{value}"
        );
    }
    node.user
        .sh("CUDA_VISIBLE_DEVICES=9 srun -w n1 --nsys-gpu-metrics true")
        .exits(0)
        .says("CUDA_VISIBLE_DEVICES='9' names no GPU");
}

#[test]
fn an_nvml_that_fails_costs_only_the_metrics() {
    let node = GpuNode::new("version = 1");
    node.set("faults/nvml-init", "9");
    node.user
        .sh("srun -w n1 --nsys-gpu-metrics true")
        .exits(0)
        .says("no GPU metrics on n1: NVML failed");
    assert_eq!(node.user.reported(), [0]);
}

#[test]
fn each_gpu_is_offered_to_one_nsys_by_its_own_number_and_a_refusal_costs_only_the_metrics() {
    let node = GpuNode::new("version = 1\ndcgm.dcgmi = '/none'");
    // Only the list of GPUs is made up. The real nsys then refuses them, as it has none.
    let listing = "printf '\\t0: A100 PCI[0000:75:00.0]\\n\\t1: A100 PCI[0000:53:00.0]\\n'; exit";
    let note = "echo \"$*\" | grep -o -- '--gpu-metrics[^ ]*' | xargs >>asked; sleep 1";
    node.user.write(
        "wrapper",
        format!("#!/bin/sh\ncase $* in *=help) {listing};; *--gpu-metrics*) {note};; esac\nexec nsys \"$@\"\n"),
    );
    let run = node.user.sh(
        "CUDA_VISIBLE_DEVICES=0 srun -w n1 -n2 --nsys-use=./wrapper --nsys-gpu-metrics=500 sleep 2",
    );
    run.exits(0)
        .says("no GPU metrics on n1: nsys would not start with them");
    assert_eq!(
        node.user.read("asked"),
        "--gpu-metrics-device=1 --gpu-metrics-frequency=500\n".repeat(2)
    );
    assert_eq!(node.user.reported(), [0, 1]);
}

/// `./wrapper`: the real nsys, but with this answer about GPUs. It notes the GPUs that it is given, and drops them.
fn wrap_nsys(node: &GpuNode, listing: &str) {
    let strip = "for word; do shift; case $word in --gpu-metrics-device*) echo ${word#*=} >>asked;; *) set -- \"$@\" \"$word\";; esac; done";
    node.user.write(
        "wrapper",
        format!("#!/bin/sh\ncase $* in *=help) printf '{listing}'; exit;; esac\n{strip}\nexec nsys \"$@\"\n"),
    );
}

/// The GPUs that all collectors together were given, by nsys's numbers.
fn collected(node: &GpuNode, srun: &str) -> (String, Output) {
    let run = node
        .user
        .sh(&format!(
            ": >asked; {srun} -w n1 --nsys=nvtx --nsys-use=./wrapper --nsys-gpu-metrics sleep 2"
        ))
        .exits(0);
    (
        node.user
            .sh("tr , '\\n' <asked | sort | xargs")
            .stdout
            .trim()
            .into(),
        run,
    )
}

#[test]
fn each_gpu_of_the_step_has_one_collector_and_no_other_gpu_has_any() {
    let node = GpuNode::new("version = 1\ndcgm.dcgmi = '/none'");
    // nsys's numbers are the GPU's + 10.
    let buses = ["53", "64", "75", "86", "97", "a8", "b9", "ca"];
    wrap_nsys(
        &node,
        &buses
            .iter()
            .enumerate()
            .map(|(gpu, bus)| format!("1{gpu}: A100 PCI[0000:{bus}:00.0]\\n"))
            .collect::<String>(),
    );
    assert_eq!(
        collected(
            &node,
            "SLURM_STEP_GPUS=2,3 CUDA_VISIBLE_DEVICES=2,3 srun -n3"
        )
        .0,
        "12 13"
    );
    assert_eq!(
        collected(
            &node,
            "SLURM_STEP_GPUS=2,3 CUDA_VISIBLE_DEVICES=2 srun -n2 --nsys-ranks=1"
        )
        .0,
        "12 13"
    );
    let (gpus, run) = collected(&node, "SLURM_STEP_GPUS=2 CUDA_VISIBLE_DEVICES=1,2 srun");
    assert_eq!(
        (
            gpus.as_str(),
            run.says("Slurm did not give this step that GPU").code
        ),
        ("12", 0)
    );
    assert_eq!(
        collected(
            &node,
            "SLURM_SHARDS_ON_NODE=1 SLURM_STEP_GPUS=2 CUDA_VISIBLE_DEVICES=2 srun"
        )
        .0,
        ""
    );

    node.set("model", "mig");
    let _other_job = node
        .user
        .start("srun -w n1 sh -c 'echo $$ >other; exec sleep 1000'");
    node.set("processes", &format!("7:{}", node.user.await_line("other")));
    let (gpus, run) = collected(&node, "CUDA_VISIBLE_DEVICES=MIG-61,MIG-63,MIG-71 srun -n2");
    assert_eq!(
        (gpus.as_str(), run.says("shared with other jobs").code),
        ("16", 0)
    );
}

#[test]
fn metrics_that_cannot_work_cost_nothing_else_and_get_their_true_reason() {
    let node = GpuNode::new("version = 1\ndcgm.dcgmi = '/none'");
    let says = |reason: &str| {
        let (gpus, run) = collected(&node, "CUDA_VISIBLE_DEVICES=0 srun");
        assert_eq!((gpus.as_str(), run.says(reason).code), ("", 0));
    };
    wrap_nsys(
        &node,
        "Some GPUs are not supported:\\n\\tA100 PCI[0000:53:00.0] - Already under profiling\\n",
    );
    says("Already under profiling\". Another profiler probably holds the counters");
    let exporter = node
        .site
        .sh("cp /bin/sleep /tmp/dcgm-exporter; /tmp/dcgm-exporter 100 </dev/null &>/dev/null & echo -n $!")
        .stdout;
    says(&format!("dcgm-exporter (pid {exporter}) runs"));
    node.site.sh(&format!("kill {exporter}")).exits(0);
    wrap_nsys(
        &node,
        "1: A100 PCI[0000:64:00.0]\\n\\nSome GPUs are not supported:\\n\\t0: A100 PCI[0000:53:00.0]\\n",
    );
    says("nsys says \"Some GPUs are not supported\"");
    node.user.write(
        "wrapper",
        "#!/bin/sh\ncase $* in *=help) echo broken >&2; exit 3;; esac\nexec nsys \"$@\"\n",
    );
    says("exited with status 3 before the program started (\"broken\")");
    node.set("model", "v100");
    says("older than Turing");
    assert_eq!(node.user.reported().len(), 5);
}

const OFFERED: &str = "0: A100 PCI[0000:53:00.0]\\n";
const DENIED: &str = "None of the installed GPUs are supported:\\n\\tA100 PCI[0000:53:00.0] - Insufficient privilege\\n";

#[test]
fn without_a_grant_to_pause_dcgm_nsys_own_reason_is_still_told() {
    let node = GpuNode::new("version = 1");
    let run = |listing| {
        wrap_nsys(&node, listing);
        collected(&node, "CUDA_VISIBLE_DEVICES=0 srun").1
    };
    run(DENIED)
        .says("Insufficient privilege")
        .never_says("DCGM");
    run("GPU Metrics: something new\\n").says("nsys says \"GPU Metrics: something new\"");
    run(OFFERED).says("GPU metrics may fail on n1: the policy does not let you pause DCGM");
}

#[test]
fn a_driver_that_restricts_counters_leaves_the_answer_to_nsys_and_dcgm_is_paused_only_if_that_can_help()
 {
    let node = GpuNode::new("version = 1\n[[rule]]\ndcgm_pause = 'always'");
    node.set("driver/nvidia/params", "RmProfilingAdminOnly: 1\n");
    let run = |listing| {
        wrap_nsys(&node, listing);
        node.set("calls", "");
        let (gpus, run) = collected(&node, "CUDA_VISIBLE_DEVICES=0 srun");
        (gpus, node.calls("--pause"), run)
    };
    let (gpus, pauses, output) = run(DENIED);
    assert_eq!((gpus.as_str(), pauses), ("", 0));
    output.says("NVreg_RestrictProfilingToAdminUsers=0");

    // From R610 on, a user who can read this device node has the counters.
    node.site
        .sh("mkdir -p /nodes/n1/gpu/driver/nvidia/capabilities /dev/nvidia-caps")
        .exits(0);
    node.set(
        "driver/nvidia/capabilities/profiler-device",
        "DeviceFileMinor: 4324\nDeviceFileMode: 256\n",
    );
    let set_mode = |mode| {
        node.as_operator(&format!(
            "install -D -m {mode} /dev/null /dev/nvidia-caps/nvidia-cap4324"
        ))
    };
    set_mode("400").exits(0);
    let closed = run(DENIED);
    set_mode("444").exits(0);
    let open = run(OFFERED);
    node.as_operator("rm -r /dev/nvidia-caps").exits(0);
    assert_eq!(
        [(closed.0.as_str(), closed.1), (open.0.as_str(), open.1)],
        [("", 0), ("0", 1)],
        "{}",
        open.2
    );
}

#[test]
fn the_users_own_metrics_flags_go_only_to_an_nsys_that_collects_metrics() {
    let node = GpuNode::new("version = 1\ndcgm.dcgmi = '/none'");
    // The real nsys refuses any such flag here, so the rank that gets the GPU has to give its metrics up too.
    let note = "echo \"$*\" | grep -oP -- '--gpu-metrics\\S*( \\w+)?' | xargs >>asked; sleep 1";
    let wrapper =
        format!("case $* in *=help) printf '{OFFERED}'; exit;; *--gpu-metrics*) {note};; esac");
    node.user.write(
        "wrapper",
        format!("#!/bin/sh\n{wrapper}\nexec nsys \"$@\"\n"),
    );
    let srun = "CUDA_VISIBLE_DEVICES=0 srun -w n1 --nsys=nvtx --nsys-use=./wrapper";
    let own = "--gpu-metrics-set ga10x --gpu-metrics-frequency=100";
    let run = node.user.sh(&format!(
        "{srun} -n2 --nsys-gpu-metrics=500 --nsys-args='{own} --stats false' sleep 2"
    ));
    run.exits(0)
        .says("nsys would not start with them")
        .never_says("unprofiled");
    let asked = node.user.read("asked").replace("devices", "device");
    assert_eq!(asked, format!("{own} --gpu-metrics-device=0\n").repeat(2));
    assert_eq!(node.user.reported(), [0, 1]);
    assert!(
        node.user
            .ranks()
            .iter()
            .all(|rank| rank.arguments().contains(&"--stats"))
    );

    node.user
        .sh(&format!("{srun} --nsys-args=--gpu-metrics-set=ga10x true"))
        .says("does not start with '--gpu-metrics-set=ga10x'");
    assert_eq!(node.user.reported(), [0, 1, 0]);
    let run = node.user.sh(&format!(
        "{srun} --nsys-gpu-metrics --nsys-args=--no-such-flag=1 true"
    ));
    run.says("does not start with '--no-such-flag=1'")
        .says("No such GPU");
}

#[test]
fn indices_on_a_node_with_different_gpus_are_doubted_unless_cuda_is_told_to_count_by_bus() {
    let node = GpuNode::new("version = 1");
    let run = |variables: &str| {
        node.user.sh(&format!(
            "{variables} srun -w n1 --nsys=cuda --nsys-use=/none true"
        ))
    };
    let advice = "Set CUDA_DEVICE_ORDER=PCI_BUS_ID";
    run("CUDA_VISIBLE_DEVICES=1").never_says(advice);
    node.set("model", "mixed");
    run("CUDA_VISIBLE_DEVICES=1").says(advice);
    run("CUDA_VISIBLE_DEVICES=1 CUDA_DEVICE_ORDER=PCI_BUS_ID").never_says(advice);
    run(&format!("CUDA_VISIBLE_DEVICES={}", gpu(1))).never_says(advice);
    run("CUDA_VISIBLE_DEVICES=7,6,5,4,3,2,1,0").never_says(advice);
}

#[test]
fn a_libcuda_that_is_newer_than_the_drivers_is_compared_with_nsys_too() {
    let node = GpuNode::new("version = 1");
    // An nsys that stops at its probe, and covers the driver's CUDA 12.8.
    node.user.write(
        "brief",
        "#!/bin/sh\ncase $* in *--output=*) exit 1;; esac\nexec nsys \"$@\"",
    );
    node.user.write("libcupti.so.12.8", "");
    node.user
        .sh("mkdir compat; cd compat; touch libcuda.so.580.65.06; ln -s libcuda.so.5* libcuda.so.1")
        .exits(0);
    node.user.write(
        "Manifest.toml",
        "[[deps.CUDA_Driver_jll]]\nversion = '13.2.1+3'\n",
    );
    node.user.write("julia", "#!/bin/sh\n");
    let run = |variables: &str, program: &str| {
        node.user.sh(&format!(
            "{variables} srun -w n1 --nsys=cuda --nsys-use=./brief {program}"
        ))
    };
    run("LD_LIBRARY_PATH=/none:$PWD/compat", "true")
        .says("compat/libcuda.so.580.65.06, which has 13.0");
    let julia = "./julia --project=. test.jl";
    run("", julia)
        .says("its own libcuda, which has 13.2")
        .says("JULIA_CUDA_USE_COMPAT=false");
    run("JULIA_CUDA_USE_COMPAT=false", julia).never_says("knows CUDA");
    node.user.write(
        "LocalPreferences.toml",
        "[CUDA_Driver_jll]\ncompat = 'false'\n",
    );
    run("", julia).never_says("knows CUDA");
}

#[test]
fn a_bare_index_on_a_node_that_mixes_mig_and_whole_gpus_gets_the_uuid_to_use() {
    let node = GpuNode::new("version = 1");
    let run = |value: &str| {
        node.user.sh(&format!(
            "CUDA_VISIBLE_DEVICES={value} srun -w n1 --nsys=cuda --nsys-use=/none true"
        ))
    };
    run("5").never_says("MIG");
    node.set("model", "mig");
    run("5").says(&format!("Set it to {}.", gpu(5)));
    run("6").says("Set it to MIG-61c0ffee");
    run(&gpu(5)).never_says("MIG");
}

#[test]
fn the_first_install_that_fits_is_chosen_and_an_old_one_is_warned_of() {
    let install = |path: &str, least: &str| {
        format!("[[nsys]]\npath = '{path}'\nmin_compute_capability = '{least}'\n")
    };
    let (new, old) = ("/opt/nsys/bin/nsys", "/usr/local/bin/nsys");
    let mut node = GpuNode::new(&format!(
        "version = 1\n{}{}",
        install(new, "7.5"),
        install(old, "7.0")
    ));
    for (model, path) in [("a100", new), ("v100", old)] {
        node.set("model", model);
        node.user
            .sh("srun -w n1 --nsys=nvtx true")
            .exits(0)
            .never_says("older");
        assert_eq!(
            node.user.ranks().pop().unwrap().manifest["nsys"]["path"],
            path
        );
    }
    node.site
        .write(POLICY, format!("version = 1\n{}", install(new, "7.5")));
    node.user
        .sh("srun -w n1 --nsys=nvtx true")
        .exits(0)
        .says("no nsys that the policy lists fits the GPUs");

    node.user.write(
        "old",
        "#!/bin/sh\n[ $1 = --version ] && echo version 2020.3.2.6-87e152c || exec nsys \"$@\"",
    );
    node.user
        .sh("srun -w n1 --nsys=nvtx --nsys-use=./old true")
        .exits(0)
        .says("older than 2022.2");
    // An nsys that stops at its probe: with no real driver, CUDA tracing can hang.
    node.user.write("libcupti.so.12.4", "");
    node.user.write(
        "brief",
        "#!/bin/sh\ncase $* in *--output=*) exit 1;; esac\nexec nsys \"$@\"",
    );
    let srun = "srun -w n1 --nsys=cuda --nsys-use=./brief true";
    node.user
        .sh(srun)
        .says("knows CUDA up to 12.4, but the driver on n1 has 12.8");
    node.user.write("libcupti.so.12.10", "");
    node.user.sh(srun).never_says("knows CUDA");
}

#[test]
fn a_cuda_window_that_never_opened_is_not_blamed_on_the_program() {
    let node = GpuNode::new("version = 1");
    let run = |script| {
        node.user.sh(&format!(
            "ulimit -c 0; srun -w n1 --nsys-capture=cuda-api sh -c '{script}'"
        ))
    };
    run("true")
        .says("nsys reported no call of cudaProfilerStart")
        .says("or CUDA tracing may have failed");
    run("kill -SEGV $$")
        .says("before the program was killed by SIGSEGV")
        .never_says("lack that call");
}
