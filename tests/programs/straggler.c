/* Usage: straggler PATTERN RANGES ITERATIONS WORK_MS SLOW_RANK LOST_MS [STALLED_ITERATION...]
 *
 * An MPI loop in which one rank loses time in the range "compute": in the given iterations, or else in all.
 * PATTERN is allreduce, halo, split or ring. The work is a sleep, as a host's wait for its GPU is. */
#include <mpi.h>
#include <nvtx3/nvToolsExt.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int has_ranges;
static void push(const char *name) { if (has_ranges) nvtxRangePushA(name); }
static void pop(void) { if (has_ranges) nvtxRangePop(); }

static void communicate(const char *pattern, MPI_Comm half, int rank, int size) {
    static double out[128], in[128];
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    if (!strcmp(pattern, "halo") || !strcmp(pattern, "ring"))
        MPI_Sendrecv(out, 128, MPI_DOUBLE, next, 0, in, 128, MPI_DOUBLE, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (!strcmp(pattern, "split")) MPI_Allreduce(out, in, 8, MPI_DOUBLE, MPI_SUM, half);
    if (strcmp(pattern, "ring")) MPI_Allreduce(out, in, 8, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Comm half;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    has_ranges = atoi(argv[2]);
    srand(rank + 1);
    for (int iteration = 0; iteration < atoi(argv[3]); iteration++) {
        int is_late = argc == 7;
        for (int at = 7; at < argc; at++) is_late |= atoi(argv[at]) == iteration;
        push("step");
        push("compute");
        usleep(atoi(argv[4]) * (950 + rand() % 100) + (is_late && rank == atoi(argv[5])) * atoi(argv[6]) * 1000);
        pop();
        communicate(argv[1], half, rank, size);
        pop();
    }
    return MPI_Finalize();
}
