/* Usage: many RANGES [SUMS]. Makes NVTX ranges with that many additions in each. Prints when it began and ended, in seconds. */
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_REALTIME, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    long ranges = atol(argv[1]), sums = argc > 2 ? atol(argv[2]) : 0;
    double began = now();
    volatile double sum = 0;
    while (ranges--) {
        nvtxRangePushA("many");
        for (long i = 0; i < sums; i++) sum += i;
        nvtxRangePop();
    }
    printf("program %.6f %.6f\n", began, now());
    return 0;
}
