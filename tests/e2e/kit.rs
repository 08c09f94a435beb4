//! Rehearses the GPU kit on a bare machine with the real libcuda and no GPU. See `make gpu-rehearsal`.

use crate::support::{GpuNode, Output, wait_until};

/// A user's folder on the cluster, with the bare machine in `./bare`.
fn bare_machine() -> GpuNode {
    let node = GpuNode::new("version = 1");
    node.user
        .write("bare_root.sh", include_str!("../programs/bare_root.sh"));
    node
}

fn as_root(node: &GpuNode, script: &str) -> Output {
    node.site
        .sh(&format!("cd {}; {script}", node.user.folder.display()))
}

/// The kit has left only its archive, and no process.
#[track_caller]
fn assert_nothing_is_left(node: &GpuNode) {
    as_root(node, "stat -c %a bare/work/*.gz; chmod 644 bare/work/*.gz").prints("600\n");
    as_root(
        node,
        "cd bare; find etc run var/tmp work -mindepth 1 | sort | xargs",
    )
    .prints("etc/group etc/passwd run/gpu-double work/gpu-kit-results.tar.gz work/kit.run\n");
    let in_bare_root = "for root in /proc/[0-9]*/root; do [ ! -e $root/work/kit.run ] || cat ${root%/*}/comm; done";
    wait_until("the kit's processes are gone", || {
        as_root(node, in_bare_root).stdout.is_empty()
    });
    node.assert_unchanged();
}

/// Judges the archive in the cluster, whose nsys has its importer. Gives the verdicts with single spaces.
fn judge(node: &GpuNode, code: i32) -> String {
    let run = node
        .user
        .sh("sh /opt/packages/*.run judge bare/work/gpu-kit-results.tar.gz")
        .exits(code);
    run.stdout
        .split(' ')
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}

#[track_caller]
fn assert_has(text: &str, times: usize, parts: &[&str]) {
    for part in parts {
        assert_eq!(text.matches(part).count(), times, "{part:?} in\n{text}");
    }
}

/// What both selftests, the user's and root's, must show.
const SELFTEST: [&str; 5] = [
    "passed report",
    "passed nvtx",
    "passed node-restored",
    "skipped cuda-kernels CUDA does not work in this job, even without nsys: cuInit failed",
    "driver 570.148.08, GPU NVIDIA A100",
];

#[test]
fn with_no_network_it_runs_through_slurm_and_is_judged_elsewhere() {
    let node = bare_machine();
    as_root(&node, "./bare_root.sh sh kit.run").exits(0);
    assert_nothing_is_left(&node);
    as_root(&node, "./bare_root.sh sh kit.run")
        .exits(1)
        .complains("Name a new file");

    node.user
        .sh("mkdir out; tar -xC out -f bare/work/*.tar.gz; ! find out -name '*.nsys-rep' | grep .")
        .exits(0);
    node.user
        .sh("! grep -r not-for-reports out/selftest && grep -q SLURM_STEP_GPUS out/selftest/whole/*.qdstrm")
        .exits(0);
    as_root(&node, "tar --numeric-owner -tvf bare/work/*.tar.gz ./selftest/whole/rank0000.qdstrm | cut -d' ' -f2")
        .prints("65534/65534\n");
    let verdicts = judge(&node, 0);
    assert_has(&verdicts, 2, &SELFTEST);
    assert_has(&verdicts, 2, &["Slurm 24.11"]);
    assert_has(&verdicts, 0, &["left out"]);
    let once = [
        "All ran through Slurm",
        "8 of 8 raw captures",
        "nsys.importer",
        "no CPU samples.",
        "skipped training",
        "proves nothing",
    ];
    assert_has(&verdicts, 1, &once);

    // A capture that was damaged on its way fails the checks that read it, and no other.
    node.user
        .sh("truncate -s -9 out/selftest/whole/*.qdstrm; tar -czf damaged -C out .")
        .exits(0);
    as_root(&node, "cp damaged bare/work/gpu-kit-results.tar.gz").exits(0);
    assert_has(
        &judge(&node, 1),
        1,
        &["failed report", "passed report", "Failed checks: 1."],
    );
}

#[test]
fn where_slurm_cannot_start_it_says_why_and_runs_under_the_runner_alone() {
    let node = bare_machine();
    let run = as_root(
        &node,
        "IMPORTER=broken WITHOUT=libresolv.so.2 ./bare_root.sh sh kit.run",
    )
    .exits(0);
    assert_has(
        &run.stdout,
        1,
        &["Slurm cannot start here: slurmctld did not come up (\"slurmctld: error while loading"],
    );
    assert_nothing_is_left(&node);
    let verdicts = judge(&node, 0);
    assert_has(&verdicts, 2, &SELFTEST);
    assert_has(
        &verdicts,
        1,
        &["under the runner alone", "8 of 8 raw captures"],
    );
    node.user
        .sh("tar -xOf bare/work/*.tar.gz ./selftest/cancel/rank0000.json | grep -c '\"signal\": 15'")
        .prints("1\n");
}

#[test]
fn an_interrupted_run_packs_what_it_has_and_that_is_judged() {
    let node = bare_machine();
    let started = "until ls bare/var/tmp/*/results/selftest/cublas 2>/dev/null; do sleep 0.1; done";
    as_root(
        &node,
        &format!("./bare_root.sh sh kit.run & {started}; kill $!; wait $!"),
    )
    .exits(143);
    assert_nothing_is_left(&node);
    let verdicts = judge(&node, 1);
    assert_has(
        &verdicts,
        1,
        &[
            "== doctor\ngpu-kit",
            "passed nvtx",
            "failed selftest It was cut short: stopped after",
        ],
    );
}

#[test]
fn the_kit_holds_no_binary_of_nvidias_and_nothing_setuid() {
    let listing = "sed '1,/^exit 1$/d' /opt/packages/*.run | tar -tzv";
    let files = crate::support::User::new().sh(listing).exits(0).stdout;
    assert_has(
        &files,
        1,
        &[
            "./slurm/bin/slurmd\n",
            "./slurm/bin/munged\n",
            "./usr/libexec/slurm-nsys/workload\n",
        ],
    );
    assert_has(
        &files.to_lowercase(),
        0,
        &["nvidia", "libcu", "/nsys\n", "helper", "-rws"],
    );
}
