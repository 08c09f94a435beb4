//! MPICH on two nodes.

use crate::support::User;

const ANSWER: &str = "4 ranks, sum 6, sum of the even ones 2\n";

fn built() -> User {
    let user = User::new();
    user.sh("mpicc -o allreduce allreduce.c").exits(0);
    user
}

fn profile(option: &str, expected: &[u64]) {
    let user = built();
    user.sh(&format!(
        "srun -N2 -n4 --mpi=pmi2 --nsys=mpi {option} ./allreduce"
    ))
    .exits(0)
    .prints(ANSWER);
    assert_eq!(user.reported(), expected);
    for rank in user.ranks() {
        let table = match rank.count("sqlite_master where name = 'MPI_COLLECTIVES_EVENTS'") {
            0 => "NVTX_EVENTS",
            _ => "MPI_COLLECTIVES_EVENTS",
        };
        assert_eq!(
            rank.count(&format!(
                "{table} join StringIds on id = textId where value = 'MPI_Allreduce'"
            )),
            2
        );
    }
}

#[test]
fn all_ranks_give_the_right_answer_and_their_calls_are_in_the_reports() {
    profile("", &[0, 1, 2, 3]);
}

#[test]
fn some_ranks_give_the_right_answer_and_their_calls_are_in_the_reports() {
    profile("--nsys-ranks=1,2", &[1, 2]);
}

#[test]
fn mpirun_gives_one_report_for_each_node_and_that_is_said() {
    let user = built();
    user.sh("salloc -Q -N2 -n4 --nsys mpiexec -n 4 hostname")
        .exits(0)
        .says("one report for each node");
    assert_eq!(user.reported(), [0, 1]);
}
