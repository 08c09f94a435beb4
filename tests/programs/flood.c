/* Makes NVTX ranges, about 200,000 a second, until the file in its argument exists. */
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

int main(int argc, char **argv) {
    while (access(argv[1], F_OK)) {
        for (int i = 0; i < 2000; i++) nvtxRangePushA("flood"), nvtxRangePop();
        usleep(10000);
    }
    return 0;
}
