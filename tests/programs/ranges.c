/* Usage: ranges [STEPS [NAME]]. Each step takes 100 ms: an NVTX range of work, and one of sleep. */
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    int steps = argc > 1 ? atoi(argv[1]) : 5;
    volatile double sum = 0;
    for (int step = 0; step < steps; step++) {
        nvtxRangePushA(argc > 2 ? argv[2] : "compute");
        for (double end = now() + 0.07; now() < end;)
            for (int i = 1; i < 10000; i++) sum += 1.0 / i;
        nvtxRangePop();
        nvtxRangePushA("wait");
        usleep(30000);
        nvtxRangePop();
    }
    printf("%d steps done\n", steps);
    return 0;
}
