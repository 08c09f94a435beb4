//! The many ways in which srun starts tasks.

use crate::support::User;

#[test]
fn only_selected_ranks_get_a_runner() {
    for (ranks, selected) in [
        ("first-per-node", vec![0, 3]),
        (" 1 , 4 - 5", vec![1, 4, 5]),
    ] {
        let user = User::new();
        let probe = "test $$ = $SLURM_TASK_PID || echo $SLURM_PROCID";
        let run = user
            .sh(&format!(
                "srun -N2 --ntasks-per-node=3 --nsys-ranks='{ranks}' sh -c '{probe}'"
            ))
            .exits(0);
        assert_eq!(
            run.sorted_lines(),
            selected.iter().map(u64::to_string).collect::<Vec<_>>()
        );
        assert_eq!(user.reported(), selected);
    }
}

#[test]
fn first_per_node_follows_a_cyclic_distribution() {
    let user = User::new();
    user.sh("srun -N2 -n4 -m cyclic --nsys-ranks=first-per-node true")
        .exits(0);
    assert_eq!(user.reported(), [0, 1]);
}

#[test]
fn ranks_that_the_step_lacks_are_pointed_out() {
    let user = User::new();
    user.sh("srun -n2 --nsys-ranks=5 echo ran")
        .exits(0)
        .prints("ran\nran\n")
        .says("selects no task");
    user.sh("srun -n2 --nsys-ranks=1,5 true")
        .exits(0)
        .says("names rank 5");
    assert_eq!(user.reported(), [1]);
}

#[test]
fn a_heterogeneous_step_numbers_its_ranks_as_slurm_does() {
    let user = User::new();
    let run = user
        .sh("srun --nsys-ranks=1-2 -w n1 -n2 echo a : -w n2 -n2 echo b")
        .exits(0)
        .says("reports go to");
    assert_eq!(run.sorted_lines(), ["a", "a", "b", "b"]);
    assert_eq!(user.reported(), [1, 2]);
    let ranks = user.ranks();
    assert_eq!((ranks[0].text("node"), ranks[1].text("node")), ("n1", "n2"));
    assert_eq!(ranks[0].folder_name(), ranks[1].folder_name());
}

#[test]
fn multi_prog_is_profiled_or_the_user_is_told_why_not() {
    let user = User::new();
    user.write(
        "tasks",
        "# ranks\n0 echo first %t\n1-2 printf 'other %o\\n'\n",
    );
    let (plain, profiled) = user.both_ways("srun -n3 $NSYS --multi-prog tasks");
    assert_eq!(plain.sorted_lines(), profiled.sorted_lines());
    assert_eq!(profiled.sorted_lines().len(), 3, "{profiled}");
    if user.sh("srun --version").stdout.contains(" 22.05") {
        profiled
            .exits(0)
            .says("--multi-prog can be profiled only from Slurm 23.11");
    } else {
        assert_eq!(user.reported(), [0, 1, 2]);
    }
}

#[test]
fn bcast_runs_the_copy() {
    let user = User::new();
    user.write(
        "tool",
        "#!/bin/sh\necho \"$0\" | sed 's/_[0-9.]*_n.$//; s,.*/,,'\n",
    );
    user.same_job("srun $NSYS -N2 --bcast=/tmp/ ./tool")
        .prints("slurm_bcast\nslurm_bcast\n");
    user.same_job("srun $NSYS --bcast ./tool")
        .prints("slurm_bcast\n");
    user.same_job("srun $NSYS --bcast=/tmp/copy$RANDOM-$$ /bin/echo copied")
        .prints("copied\n");
}

#[test]
fn export_none_is_profiled_and_stays_empty() {
    User::new()
        .same_job("MINE=1 srun $NSYS --export=NONE /bin/sh -c 'echo \"[$MINE]\"'")
        .prints("[]\n");
}

#[test]
fn a_task_prolog_runs_first_and_its_exports_arrive() {
    let user = User::new();
    user.write(
        "prolog",
        "#!/bin/sh\necho export ADDED=yes\necho unset DROPPED\necho print from the prolog\n",
    );
    let run = user
        .same_job("DROPPED=no srun $NSYS --task-prolog=$PWD/prolog sh -c 'echo $ADDED $DROPPED'");
    run.prints("from the prolog\nyes\n");
}

#[test]
fn labels_are_kept() {
    User::new()
        .same_job("srun $NSYS -N2 --label printenv SLURMD_NODENAME | sort")
        .prints("0: n1\n1: n2\n");
}

#[test]
fn a_job_without_the_option_sees_nothing_of_us() {
    let user = User::new();
    let run = user
        .sh("srun sh -c 'test $$ = $SLURM_TASK_PID && ! env | grep -i nsys'")
        .exits(0);
    assert!(
        run.our_lines().is_empty() && user.ranks().is_empty(),
        "{run}"
    );
}

#[test]
fn all_three_commands_list_the_options() {
    for command in ["srun", "sbatch", "salloc"] {
        let help = User::new().sh(&format!("{command} --help")).exits(0);
        assert!(help.stdout.contains("--nsys-ranks=RANKS"), "{help}");
    }
}

#[test]
fn a_julia_project_with_cuda_jl_5_2_is_told_of_external_before_it_starts() {
    let user = User::new();
    user.write("julia", "#!/bin/sh\necho started >&2");
    user.sh("mkdir -p old/src new; touch old/Project.toml")
        .exits(0);
    user.write("old/Manifest.toml", "[[deps.CUDA]]\nversion = \"5.2.0\"\n");
    user.write("new/Manifest.toml", "[[deps.CUDA]]\nversion = \"5.3.2\"\n");
    let srun = "srun --nsys=nvtx --nsys-sample=none";
    for way in [
        "SRUN ./julia --project=old a.jl",
        "JULIA_PROJECT=old SRUN ./julia",
        "cd old/src; SRUN ../../julia --project",
    ] {
        let run = user
            .sh(&way.replace("SRUN", srun))
            .exits(0)
            .says("has CUDA.jl 5.2.0")
            .says("external=true");
        assert!(run.stderr.ends_with("started\n"), "{run}");
    }
    user.sh(&format!(
        "JULIA_PROJECT=old {srun} ./julia --project=new a.jl --project=old"
    ))
    .exits(0)
    .never_says("CUDA.jl");
}
