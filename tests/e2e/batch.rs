//! sbatch and salloc.

use crate::support::{Output, User, wait_until};

/// Submits the script, and gives the job's output as sbatch's.
fn submit(user: &User, options: &str, script: &str) -> Output {
    user.write("job", format!("#!/bin/bash\n{script}\n"));
    user.sh(&format!(
        "sbatch -Q --wait -o out -e err {options} job >/dev/null; code=$?; cat out; cat err >&2; exit $code"
    ))
}

fn steps(user: &User) -> Vec<String> {
    user.reported();
    user.ranks()
        .iter()
        .map(|rank| rank.text("step").into())
        .collect()
}

#[test]
fn each_step_is_profiled_and_the_script_is_not() {
    let user = User::new();
    let script = "#SBATCH --nsys=osrt --nsys-output=out-%s\nsrun echo a\nsrun --nsys=off echo b\nsrun --nsys=mpi echo c";
    submit(&user, "", script)
        .exits(0)
        .prints("a\nb\nc\n")
        .says("--nsys-batch");
    assert_eq!(steps(&user), ["0", "2"]);
    let ranks = user.ranks();
    assert!(
        ranks[0].arguments().contains(&"--trace=osrt,nvtx")
            && ranks[1].arguments().contains(&"--trace=mpi,nvtx")
    );
    assert_eq!(ranks[1].folder_name(), "out-2");
}

#[test]
fn a_script_with_no_srun_is_told_of_nsys_batch() {
    let user = User::new();
    submit(&user, "--nsys", "echo ran")
        .exits(0)
        .prints("ran\n")
        .says("--nsys-batch");
    assert!(user.ranks().is_empty());
}

#[test]
fn nsys_batch_profiles_the_script_and_keeps_its_arguments_and_status() {
    let user = User::new();
    user.build_ranges();
    user.write(
        "job",
        "#!/bin/sh\n#SBATCH --nsys-batch\n./ranges \"$1\"\nexit 3\n",
    );
    user.sh("sbatch -Q --wait -o out job 2").exits(3);
    assert!(user.read("out").ends_with("2 steps done\n"));
    assert_eq!(steps(&user), ["batch"]);
    assert_eq!(user.only_rank().ranges_named("compute"), 2);
}

#[test]
fn a_step_inside_a_profiled_script_is_not_profiled_twice() {
    let user = User::new();
    user.build_ranges();
    let script =
        "./ranges 1\nsrun ./ranges 2\nsrun sh -c 'env | grep -E \"NSYS|QUADD|PRELOAD\"'\ntrue";
    submit(&user, "--nsys-batch", script)
        .exits(0)
        .prints("1 steps done\n2 steps done\n");
    assert_eq!(user.only_rank().ranges_named("compute"), 1);
}

#[test]
fn a_step_that_asks_inside_a_profiled_script_gets_its_own_report() {
    let user = User::new();
    user.build_ranges();
    submit(&user, "--nsys-batch", "./ranges 1\nsrun --nsys ./ranges 2").exits(0);
    assert_eq!(steps(&user), ["0", "batch"]);
    assert_eq!(
        user.ranks()
            .iter()
            .map(|rank| rank.ranges_named("compute"))
            .collect::<Vec<_>>(),
        [2, 1]
    );
}

#[test]
fn only_sbatch_takes_nsys_batch() {
    let user = User::new();
    user.sh("srun --nsys-batch true")
        .fails()
        .says("only sbatch takes it");
    user.sh("salloc --nsys-batch true")
        .fails()
        .says("only sbatch takes it");
}

#[test]
fn export_none_loses_no_option() {
    for (option, step) in [("--nsys", "0"), ("--nsys-batch", "batch")] {
        let user = User::new();
        submit(
            &user,
            &format!("--export=NONE {option}"),
            "/usr/bin/srun /bin/echo ran",
        )
        .exits(0)
        .prints("ran\n");
        assert_eq!(steps(&user), [step]);
    }
}

#[test]
fn each_task_of_an_array_gets_its_folder() {
    let user = User::new();
    let id = user
        .sh("sbatch --parsable --wait -a 3,7 -J fit --nsys-output=%x-%u-%A_%a --wrap 'srun true'")
        .exits(0)
        .stdout;
    user.reported();
    let mut folders: Vec<String> = user
        .ranks()
        .iter()
        .map(|rank| rank.folder_name().into())
        .collect();
    folders.sort();
    assert_eq!(
        folders,
        [3, 7].map(|task| format!("fit-user1-{}_{task}", id.trim()))
    );
}

#[test]
fn salloc_hands_the_options_to_each_srun() {
    let user = User::new();
    user.sh("salloc -Q --nsys sh -c 'srun true; srun --nsys=off true; srun true'")
        .exits(0);
    assert_eq!(steps(&user), ["0", "2"]);
}

#[test]
fn a_requeued_job_overwrites_nothing() {
    let user = User::new();
    let script = "srun true\nif [ -z \"$SLURM_RESTART_COUNT\" ]; then echo $SLURM_JOB_ID >id; sleep 1000; fi\necho >again";
    user.write("job", format!("#!/bin/sh\n{script}\n"));
    user.sh("sbatch --requeue --nsys-output=same job").exits(0);
    let id = user.await_line("id");
    user.sh(&format!("scontrol requeue {id}")).exits(0);
    wait_until("the job is queued", || {
        user.sh(&format!("squeue -hj {id} -o %t")).stdout == "PD\n"
    });
    // slurmd refuses a launch in the very second in which it revoked the job's credential.
    user.sh(&format!("scontrol update job={id} StartTime=now+2"));
    user.await_line("again");
    assert_eq!(user.reported(), [0, 0]);
}
