/* Installed setuid root. On a line of input it forks, gives up root, and becomes a plain program. */
#define _GNU_SOURCE
#include <unistd.h>

int main(void) {
    char byte;
    if (write(1, "\n", 1) != 1 || read(0, &byte, 1) != 1) return 1;
    if (fork() == 0) return read(0, &byte, 1);
    if (setresuid(getuid(), getuid(), getuid())) return 1;
    return execlp("sleep", "sleep", "1000", NULL);
}
