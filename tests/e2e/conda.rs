//! These need the conda environment that `tests/cluster --nsys 2026.1` has.

use crate::support::{User, kernel_allows_samples};

#[test]
fn julia_prints_its_output_and_is_sampled() {
    let user = User::new();
    user.sh("srun --nsys=cuda,cublas julia test.jl")
        .exits(0)
        .prints("harmonic: 20.607\n");
    user.sh("nsys stats nsys-*/rank0000.nsys-rep").exits(0);
    if kernel_allows_samples() {
        assert!(user.only_rank().samples_of("julia") > 0);
    }
}

#[test]
fn an_activated_conda_environment_finds_its_own_python_and_modules() {
    let activate = "export CONDA_PREFIX=/opt/conda PATH=/opt/conda/bin:$PATH";
    let program = "import sys, sqlite3; print(sys.prefix, sqlite3.__file__.startswith(sys.prefix))";
    User::new()
        .same_job(&format!("{activate}; srun $NSYS python3 -c '{program}'"))
        .prints("/opt/conda True\n");
}

#[test]
fn the_nsys_calls_of_cuda_jl_work_in_a_whole_capture_and_in_cuda_api_windows() {
    let user = User::new();
    user.sh("JULIA_CUDA_NSYS=nsys srun --nsys julia profile.jl")
        .exits(0)
        .prints("Collection\n");
    assert_eq!(user.reported(), [0]);
    user.sh("srun --nsys-capture=cuda-api julia profile.jl")
        .exits(0)
        .prints("StartRange\n");
    // The twin: the real nsys refuses.
    user.sh(
        "srun --nsys sh -c 'TMPDIR=$NSYS_AGENT_TMP_DIR LD_PRELOAD= nsys start --session=$NSYS_PROFILING_SESSION_ID'",
    )
    .fails();
}

#[test]
fn a_program_in_apptainer_is_traced_and_the_users_mounts_stay() {
    let user = User::new();
    user.build_ranges();
    let libraries = "$(ldd /usr/bin/sh /opt/nsys/target-linux-x64/libToolsInjection64.so | grep -o '/lib[6/][^ :]*' | grep '^/lib[6/]')";
    user.sh(&format!(
        "mkdir -p image/{{bin,etc,tmp,proc,sys,dev,home,var/tmp}} data; touch image/etc/{{passwd,group}} data/file
         cp ranges /usr/bin/sh image/bin; for library in {libraries}; do cp -L --parents $library image; done; true"
    ));
    let command = "image sh -c 'test -e /a/file -a -e /b/file && ranges 2'";
    user.write("script", format!("#!/bin/sh\napptainer exec {command}\n"));
    let mounts =
        "export APPTAINER_BIND=$PWD/data:/a APPTAINER_MOUNT=type=bind,src=$PWD/data,dst=/b";
    for way in [
        format!("apptainer exec {command}"),
        format!("apptainer exec --cleanenv --contain {command}"),
        "./script".into(),
    ] {
        user.same_job(&format!("{mounts}; srun $NSYS {way}"))
            .prints("2 steps done\n");
        assert_eq!(
            user.ranks().pop().unwrap().ranges_named("compute"),
            2,
            "{way}"
        );
    }
    user.sh("srun --nsys=nvtx apptainer exec --writable image ranges 1")
        .exits(0)
        .says("Use --writable-tmpfs");
}

#[test]
fn julia_dies_of_sigterm_only_after_nsys_has_stopped() {
    let user = User::new();
    user.write(
        "wait.jl",
        "sleep(0.1); write(\"ready\", ENV[\"SLURM_JOB_ID\"] * \"\\n\"); sleep(1000)",
    );
    let job = user.start("srun --nsys=nvtx --nsys-sample=none julia wait.jl");
    // With or without nsys, Julia can hang on a SIGTERM that comes while it is busy.
    user.sh(&format!(
        "sleep 3; scancel -s TERM {}",
        user.await_line("ready")
    ))
    .exits(0);
    job.finish()
        .exits(143)
        .says("collection ended on SIGTERM")
        .never_says("may be missing");
    assert_eq!(user.reported(), [0]);
}
