/* Sums the ranks, over the world and over a communicator of its own. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank, size, sum, half_sum;
    MPI_Comm half;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    MPI_Allreduce(&rank, &half_sum, 1, MPI_INT, MPI_SUM, half);
    if (rank == 0) printf("%d ranks, sum %d, sum of the even ones %d\n", size, sum, half_sum);
    MPI_Finalize();
    return 0;
}
