/* Usage: clash HOW. Does what daemons and launchers do to their descriptors, then makes one NVTX range and exits with 3. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "loop"))
        for (int fd = 3; fd < 1024; fd++) close(fd);
    if (!strcmp(argv[1], "closefrom")) closefrom(3);
    if (!strcmp(argv[1], "syscall")) syscall(SYS_close_range, 3, ~0u, 0);
    /* This file must stay empty, whichever number it gets. */
    int own = open("own-file", O_RDWR | O_CREAT | O_TRUNC, 0600);
    nvtxRangePushA("compute");
    usleep(300000);
    nvtxRangePop();
    struct stat file;
    fstat(own, &file);
    printf("%ld bytes, closed with %d\n", (long)file.st_size, close(own));
    return 3;
}
