/* Usage: soak STATUS. Notes its start in the file `started`, and works in NVTX ranges until the file `finish` exists. */
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void work(const char *name) {
    volatile double sum = 0;
    nvtxRangePushA(name);
    for (int i = 1; i < 100000; i++) sum += 1.0 / i;
    usleep(50000);
    nvtxRangePop();
}

int main(int argc, char **argv) {
    const char *rank = getenv("SLURM_PROCID");
    work("first");
    FILE *started = fopen("started", "a");
    if (argc != 2 || !started) return 99;
    fprintf(started, "%s %s\n", rank, getenv("SLURM_LOCALID"));
    fclose(started);
    nvtxRangePushA("window");
    while (access("finish", F_OK) != 0) work("work");
    work("work");
    nvtxRangePop();
    printf("rank %s done\n", rank);
    return atoi(argv[1]);
}
