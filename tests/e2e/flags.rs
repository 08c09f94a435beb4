//! A flag in `--nsys-args` does not cost the profile.

use crate::support::User;

const N: &str = "--nsys=nvtx --nsys-sample=none";

#[test]
fn pasted_capture_flags_are_taken_as_the_option() {
    let user = User::new();
    user.build_ranges();
    for options in [
        "--nsys-args='-c nvtx -p compute'",
        "--nsys-capture=nvtx:compute --nsys-args='--capture-range nvtx --nvtx-capt=compute'",
    ] {
        user.sh(&format!("rm -rf nsys-*; srun {N} {options} ./ranges 2"))
            .exits(0);
        let rank = user.only_rank();
        assert_eq!(
            (rank.ranges_named("compute"), rank.ranges_named("wait")),
            (1, 0)
        );
    }
}

#[test]
fn a_contradiction_is_refused_before_the_job_is_queued() {
    let user = User::new();
    let options = "--nsys-args='-c cudaProfilerApi' --nsys-capture=nvtx:step";
    for command in [
        format!("srun {options} echo ran"),
        format!("sbatch {options} --wrap true"),
        format!("salloc {options} echo ran"),
    ] {
        user.sh(&command)
            .fails()
            .prints("")
            .says("write --nsys-capture=cuda-api");
    }
    user.sh("srun --nsys-convert=later --nsys-args=--export=sqlite echo ran")
        .fails()
        .prints("")
        .says("--nsys-convert=step");
}

#[test]
fn only_the_rejected_flags_are_dropped_and_each_is_told_once() {
    let user = User::new();
    user.build_ranges();
    let flags = "--nsys-args='--stop-on-range-end true --cpuctxsw=sometimes --show-output=false'";
    user.sh(&format!("srun -N2 -n4 {N} {flags} ./ranges 1"))
        .exits(0)
        .says("'--stop-on-range-end true'")
        .says("'--cpuctxsw=sometimes'");
    assert_eq!(user.reported(), [0, 1, 2, 3]);
    assert!(user.ranks()[0].arguments().contains(&"--show-output=false"));
    user.sh(&format!("srun -N2 -n4 {N} {flags} --nsys-strict echo ran"))
        .exits(1)
        .prints("")
        .says("not starting the program");
}

#[test]
fn flags_that_nsys_refuses_without_naming_them_are_dropped_too() {
    let user = User::new();
    user.write(
        "wrapper",
        "#!/bin/sh\ncase $* in *show-output*) echo no; exit 1; esac\nexec nsys \"$@\"\n",
    );
    user.sh(&format!(
        "srun {N} --nsys-use=./wrapper --nsys-args=--show-output=false true"
    ))
    .exits(0)
    .says("dropping a flag");
    assert_eq!(user.reported(), [0]);
}

#[test]
fn the_doctor_finds_a_rejected_flag_of_its_job() {
    let user = User::new();
    for command in [
        "srun",
        "salloc -Q",
        "salloc -Q --nsys-gpu-metrics",
        "salloc -Q --nsys-use=/opt/nsys",
    ] {
        let finds = |flag| {
            user.sh(&format!(
                "{command} {N} --nsys-args={flag} slurm-nsys doctor"
            ))
            .stdout
            .contains("problem  nsys.arguments")
        };
        // On a busy machine the doctor gives nsys up before it has answered.
        assert!((0..20).any(|_| finds("--no-such-flag=1")), "{command}");
        assert!(!finds("--show-output=false"), "{command}");
    }
}

#[test]
fn the_doctor_says_so_if_it_cannot_try_the_flags_of_its_job() {
    let user = User::new();
    user.write(
        "slow",
        "#!/bin/sh\ncase $* in *no-such*) exec sleep 10; esac\nexec nsys \"$@\"\n",
    );
    for nsys in ["./slow", "/no/nsys"] {
        let says = |_| {
            user.sh(&format!(
                "salloc -Q {N} --nsys-use={nsys} --nsys-args=--no-such-flag=1 slurm-nsys doctor"
            ))
            .stdout
            .contains("unknown  nsys.arguments")
        };
        // On a busy machine it may have given up on its first question to nsys already.
        assert!((0..20).any(says), "{nsys}");
    }
}

#[test]
fn the_place_of_stats_is_told() {
    let user = User::new();
    user.build_ranges();
    let run = user
        .sh(&format!("srun -n2 {N} --nsys-args=--stats=true ./ranges 1"))
        .exits(0)
        .says("rank0000.stats.txt");
    assert!(
        user.read(&format!(
            "{}/rank0001.stats.txt",
            user.ranks()[1].folder_name()
        ))
        .contains("stats report"),
        "{run}"
    );
}
