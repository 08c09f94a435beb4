//! The task's GPUs, and what nsys is asked about them.

use crate::support::{GpuNode, gpu};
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
        ("", "MIG-61c0ffee-1111-2222-3333-444444444444,MIG-63c0", &[6]),
        ("", &old_mig, &[7]),
        // Under a device cgroup Slurm numbers the step's GPUs from 0.
        ("2 5", "1", &[5]),
        ("2 5 counted", "0,1", &[2, 5]),
    ];
    for (allowed, value, expected) in cases {
        node.set("allowed", allowed);
        let profile = "srun -w n1 --nsys-gpu-metrics --nsys-use=/none printenv CUDA_VISIBLE_DEVICES";
        node.user.sh(&format!("rm -rf nsys-*; CUDA_VISIBLE_DEVICES={value} {profile}")).prints(&format!("{value}\n"));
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
    node.user.sh("srun -w n1 --nsys-gpu-metrics true").exits(0).says("no GPU metrics on n1: NVML failed");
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
    let run = node.user.sh("CUDA_VISIBLE_DEVICES=0 srun -w n1 -n2 --nsys-use=./wrapper --nsys-gpu-metrics=500 sleep 2");
    run.exits(0).says("no GPU metrics on n1: nsys would not start with them");
    assert_eq!(node.user.read("asked"), "--gpu-metrics-device=1 --gpu-metrics-frequency=500\n".repeat(2));
    assert_eq!(node.user.reported(), [0, 1]);
}
