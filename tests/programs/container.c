/* A SPANK plugin that does as pyxis does: in task_init it enters new user and mount namespaces, whose
 * root is a tmpfs. It acts if the job sets CONTAINER_MOUNTS, a list of folders with spaces between. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

const char plugin_name[] = "container", plugin_type[] = "spank";
const unsigned plugin_version = VERSION;
int spank_getenv(void *spank, const char *name, char *value, int size);

static int put(const char *path, const char *format, int id) {
    FILE *file = fopen(path, "w");
    return !file || fprintf(file, format, id) < 0 || fclose(file);
}

static int share(char *path) {
    for (char *slash = path + 1; (slash = strchr(slash, '/')); *slash++ = '/') *slash = 0, mkdir(path + 1, 0755);
    return mkdir(path + 1, 0755) || mount(path, path + 1, NULL, MS_BIND | MS_REC, NULL);
}

int slurm_spank_task_init(void *spank, int count, char **arguments) {
    char list[4096] = "/proc /sys /dev /etc /usr/bin /usr/lib /usr/lib64 ", *end = list + strlen(list);
    int uid = getuid(), gid = getgid();
    if (spank_getenv(spank, "CONTAINER_MOUNTS", end, 2048)) return 0;
    if (prctl(PR_SET_DUMPABLE, 1) || unshare(CLONE_NEWUSER | CLONE_NEWNS) || put("/proc/self/setgroups", "deny", 0) ||
        put("/proc/self/uid_map", "0 %d 1", uid) || put("/proc/self/gid_map", "0 %d 1", gid) ||
        mount("image", "/mnt", "tmpfs", 0, NULL) || chdir("/mnt"))
        return -1;
    for (char *path = strtok(list, " "); path; path = strtok(NULL, " "))
        if (share(path)) return -1;
    if (symlink("usr/bin", "bin") || symlink("usr/lib", "lib") || symlink("usr/lib64", "lib64") || mkdir("tmp", 01777)) return -1;
    return syscall(SYS_pivot_root, ".", ".") || umount2(".", MNT_DETACH) || chdir("/") ? -1 : 0;
}
