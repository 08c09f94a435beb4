//! The least that must work with every Slurm and every nsys.

use crate::support::{Site, User, kernel_allows_samples, nsys_hangs_when_it_samples};

#[test]
fn a_two_node_job_leaves_reports_that_nsys_stats_opens() {
    let user = User::new();
    user.build_ranges();
    let run = user
        .sh("srun -N2 --nsys=cuda,cublas,osrt ./ranges 5")
        .exits(0)
        .prints("5 steps done\n5 steps done\n");
    run.says("not tracing cuda,cublas").says("reports go to");
    assert_eq!(user.reported(), [0, 1]);
    for (rank, node) in user.ranks().iter().zip(["n1", "n2"]) {
        assert_eq!((rank.text("node"), rank.ranges_named("compute")), (node, 5));
        assert!(rank.count("OSRT_API") >= 5);
    }
    let stats = user.sh("nsys stats nsys-*/rank0001.nsys-rep").exits(0);
    assert!(stats.stdout.contains("compute"), "{stats}");
}

#[test]
fn the_job_is_the_same_job() {
    let user = User::new();
    user.same_job("echo in | srun $NSYS bash -c 'cat; echo \"$1\" >&2; exit 7' - 'a b'")
        .exits(7)
        .prints("in\n");
    user.same_job("srun $NSYS bash -c 'kill -TERM $$'")
        .exits(143);
}

#[test]
fn sbatch_hands_the_options_to_its_steps() {
    let user = User::new();
    user.sh("sbatch --wait --nsys --wrap 'srun true'").exits(0);
    assert_eq!(user.reported(), [0]);
}

#[test]
fn a_typo_is_refused() {
    User::new()
        .sh("srun --nsys=cdua true")
        .fails()
        .says("Did you mean 'cuda'?");
}

mod alone {
    use super::*;

    #[test]
    fn the_program_is_sampled() {
        if !kernel_allows_samples() {
            return;
        }
        let mut site = Site::alone();
        site.write("/nodes/n1/paranoid", "2\n");
        let user = User::at(&site);
        user.build_ranges();
        let hung = |_: &u32| {
            user.sh("rm -rf nsys-*; srun -w n1 --nsys ./ranges")
                .exits(0)
                .stderr
                .contains("nsys hung")
        };
        let hangs = (0..3).take_while(hung).count();
        assert!(hangs == 0 || nsys_hangs_when_it_samples());
        assert!(user.only_rank().samples_of("ranges") > 0);
    }
}
