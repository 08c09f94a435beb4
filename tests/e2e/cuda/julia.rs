//! The README's command, as far as it goes without a GPU.

use crate::support::{User, nsys_hangs_when_it_samples};
use serde_json::{Value, json};

/// 100 is CUDA_ERROR_NO_DEVICE.
const PRINTED: &str = "cuInit: 100\n";

/// nsys's own warnings and errors in the report, and the counts of its NVTX ranges.
fn contents(user: &User, report: &str) -> (Vec<Value>, Value) {
    // Under another name the report has no manifest, which would add our own warnings.
    let run = user.sh(&format!(
        "cp {report} alone.nsys-rep && TMPDIR=$PWD slurm-nsys summary --json alone.nsys-rep"
    ));
    let summary: Value = serde_json::from_str(&run.exits(0).stdout).unwrap();
    let nvtx = summary["tables"]
        .as_array()
        .unwrap()
        .iter()
        .find(|table| table["id"] == "nvtx")
        .unwrap();
    let rows = nvtx["rows"].as_array().unwrap().iter();
    let counts = rows.map(|row| {
        (
            row["name"].as_str().unwrap().to_owned(),
            row["count"].clone(),
        )
    });
    (
        summary["ranks"][0]["warnings"].as_array().unwrap().clone(),
        counts.collect(),
    )
}

#[test]
fn the_readmes_command_loads_cupti_and_gives_the_ranges_and_diagnostics_of_typed_nsys() {
    let user = User::new();
    user.write("test.jl", include_str!("../../programs/cuda.jl"));
    let command = include_str!("../../../README.md")
        .lines()
        .find_map(|line| line.strip_prefix("$ srun"))
        .unwrap();
    assert_eq!(command, " --nsys=cuda,cublas julia test.jl");
    user.sh("srun julia test.jl").exits(0).prints(PRINTED);
    user.sh(&format!("srun{command}"))
        .exits(0)
        .prints(PRINTED)
        .never_says("not tracing");
    let rank = user.only_rank();
    assert_eq!(
        rank.manifest["granted"]["trace"],
        json!(["cuda", "cublas", "nvtx"])
    );
    assert!(rank.count("StringIds where value like '%libcupti.so.%'") > 0);

    let sampling = if nsys_hangs_when_it_samples() {
        "--sample=none --cpuctxsw=none"
    } else {
        ""
    };
    let typed = format!(
        "timeout -k 5 200 nsys profile --trace=cuda,cublas,nvtx {sampling} -o typed julia test.jl"
    );
    // Without our library, the agent of nsys can crash as sampling starts.
    let succeeds = |_| {
        user.sh(&format!("TMPDIR=$PWD srun {typed} && ls typed.nsys-rep"))
            .code
            == 0
    };
    assert!((0..3).any(succeeds));

    let (diagnostics, ranges) = contents(&user, "nsys-*/rank0000.nsys-rep");
    assert_eq!(ranges, json!({"cuBLAS:cublasCreate_v2": 3}));
    // Only a CUPTI that was loaded can have returned this. It fails for lack of a GPU.
    assert!(
        diagnostics
            .iter()
            .any(|text| text.as_str().unwrap().contains("CUPTI_ERROR")),
        "{diagnostics:#?}"
    );
    assert_eq!((diagnostics, ranges), contents(&user, "typed.nsys-rep"));
}

#[test]
fn a_program_that_starts_the_profiler_while_cupti_has_failed_is_not_blamed() {
    let user = User::new();
    let calls = r#"ccall((:cuInit, "libcuda.so.1"), Cint, (Cuint,), 0); ccall((:cuProfilerStart, "libcuda.so.1"), Cint, ())"#;
    let run = user
        .sh(&format!(
            "srun --nsys-capture=cuda-api --nsys-sample=none julia -e '{calls}'"
        ))
        .exits(0);
    run.says("or CUDA tracing may have failed")
        .never_says("did not call");
}
