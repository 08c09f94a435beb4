//! The selftest's GPU checks: with the real driver library, with a double that computes, and on generated rows.

use crate::support::{GRANT_ALL, GpuNode, Selftest, User, gpu};

/// A node's doubles have eight GPUs.
const SELFTEST: &str = "CUDA_VISIBLE_DEVICES=0 slurm-nsys selftest --json";
const OPTIONS: &str = "-- -w n1 --nsys-sample=none";

/// The command that runs the selftest with a GPU that computes, and of which nsys records nothing.
fn with_double(user: &User) -> String {
    user.write("double.c", include_str!("../../programs/cuda_double.c"));
    let build = "gcc -O2 -shared -fPIC -Wl,-soname,$name -o $name double.c";
    user.sh(&format!(
        "for name in libcuda.so.1 libcublas.so.12; do {build}; done"
    ))
    .exits(0);
    // nsys needs the real library, and does not inherit the user's preloads.
    format!("LD_PRELOAD=$PWD/libcuda.so.1:$PWD/libcublas.so.12 {SELFTEST}")
}

#[test]
fn the_real_driver_has_every_call_of_the_workload_and_finds_no_gpu() {
    let results = Selftest::of(User::new().sh(&format!("{SELFTEST} {OPTIONS}")).exits(0));
    results.has(
        "cuda-kernels",
        "skipped",
        "cuInit failed with CUDA_ERROR_NO_DEVICE. NVML does list a GPU",
    );
    assert_eq!(results.with("passed"), ["report", "nvtx", "node-restored"]);
    let versions = &results.json["versions"];
    assert_eq!(
        [&versions["driver"], &versions["gpu"]],
        ["570.148.08", "NVIDIA A100-SXM4-80GB"]
    );
}

#[test]
fn cuda_that_works_only_without_nsys_fails_the_checks() {
    let user = User::new();
    let results = Selftest::of(
        user.sh(&format!(
            "FAIL_UNDER_NSYS=1 {} {OPTIONS}",
            with_double(&user)
        ))
        .exits(1),
    );
    for id in [
        "cuda-kernels",
        "cuda-copies",
        "cublas",
        "cuda-api-window",
        "cancel-keeps-kernels",
    ] {
        results.has(
            id,
            "failed",
            "CUDA works without nsys, but under it cuInit failed",
        );
    }
}

#[test]
fn each_gpu_check_passes_on_the_right_rows_and_fails_on_one_that_is_wrong() {
    let user = User::new();
    let unrecorded = Selftest::of(
        user.sh(&format!("{} --keep kept {OPTIONS}", with_double(&user)))
            .exits(1),
    );
    (unrecorded.has("cuda-kernels", "failed", "has 0 of 100 kernels"))
        .has("cuda-copies", "failed", "has 0 bytes")
        .has("cublas", "failed", "has 0 ranges and 0 kernels")
        .has("cuda-api-window", "failed", "never opened")
        .has("cancel-keeps-kernels", "failed", "has 0 of 100 kernels")
        .has(
            "gpu-metrics",
            "skipped",
            "did not get GPU metrics. The job said: no GPU metrics on n1",
        );
    assert_eq!(unrecorded.json["versions"]["gpu"], "Double 0");
    user.sh("python3 -c 'import json, sys; print(json.load(sys.stdin)[\"exit\"])' <kept/cancel/rank0000.json")
        .prints("{'signal': 15}\n");

    user.write("fill.py", include_str!("../../programs/fill_selftest.py"));
    user.sh("nsys export -t sqlite --lazy=false -o export kept/whole/rank0000.nsys-rep && python3 fill.py kept export")
        .exits(0);
    let judge = |folder: &str, code| {
        Selftest::of(user.sh(&format!("{SELFTEST} --judge {folder}")).exits(code))
    };
    assert_eq!(judge("kept", 0).with("skipped"), ["cpu-samples"]);

    let drop_one =
        |table: &str| format!("DELETE FROM {table} WHERE rowid = (SELECT max(rowid) FROM {table})");
    let kernels = "CUPTI_ACTIVITY_KIND_KERNEL";
    let one_more = format!("INSERT INTO {kernels} SELECT * FROM {kernels} LIMIT 1");
    let outside = format!(
        "{one_more}; UPDATE {kernels} SET demangledName = demangledName + 1 WHERE rowid = 1"
    );
    for (step, change, id, text) in [
        ("whole", drop_one("NVTX_EVENTS"), "nvtx", "has 9 ranges"),
        ("whole", drop_one(kernels), "cuda-kernels", "has 99 of 100"),
        ("whole", one_more.clone(), "cuda-kernels", "has 101 of 100"),
        (
            "whole",
            "UPDATE CUPTI_ACTIVITY_KIND_MEMCPY SET bytes = bytes - 1".into(),
            "cuda-copies",
            "has 4194303 bytes",
        ),
        (
            "cublas",
            drop_one(kernels),
            "cublas",
            "5 ranges and 4 kernels",
        ),
        (
            "cublas",
            drop_one("NVTX_EVENTS"),
            "cublas",
            "4 ranges and 5 kernels",
        ),
        (
            "window",
            drop_one(kernels),
            "cuda-api-window",
            "has 99 of 100",
        ),
        (
            "window",
            outside,
            "cuda-api-window",
            "1 kernels from outside",
        ),
        (
            "cancel",
            drop_one(kernels),
            "cancel-keeps-kernels",
            "has 99 of 100",
        ),
        (
            "metrics",
            "DELETE FROM GPU_METRICS".into(),
            "gpu-metrics",
            "has no GPU metrics",
        ),
    ] {
        user.sh(&format!(
            "rm -rf copy; cp -a kept copy; sqlite3 copy/{step}/rank0000.sqlite '{change}'"
        ))
        .exits(0);
        assert_eq!(
            judge("copy", 1).has(id, "failed", text).with("failed"),
            [id]
        );
    }
}

#[test]
fn the_node_counts_as_restored_only_if_it_is_seen_to_be() {
    let node = GpuNode::new(&GRANT_ALL.replace("dcgm_pause = 'always'", ""));
    let selftest = |code| Selftest::of(node.user.sh(&format!("{SELFTEST} {OPTIONS}")).exits(code));
    selftest(0).has("node-restored", "passed", "held leases (persistenced)");
    node.assert_unchanged();

    node.set("faults/systemctl-stop", "1");
    selftest(1)
        .has(
            "node-restored",
            "failed",
            &format!("persistence mode of {} was off and is on", gpu(0)),
        )
        .has(
            "node-restored",
            "failed",
            "nvidia-persistenced.service was inactive and is active",
        );
    drop(node);

    let node = GpuNode::new(GRANT_ALL);
    let results = Selftest::of(node.user.sh(&format!("{SELFTEST} {OPTIONS}")).exits(0));
    results.has(
        "node-restored",
        "skipped",
        "only root can see whether DCGM was resumed",
    );
}
