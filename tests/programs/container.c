/* A SPANK plugin that stands in for pyxis and enroot.
 *
 * As with pyxis, the first of a step's tasks on the node starts one container, and every task joins its user and
 * mount namespaces in task_init. As with enroot, the root is read-only, /tmp is a tmpfs of the container, and
 * /proc, /sys and /dev are the host's. The image has the host's programs and libraries, and none of its settings.
 *
 * The job's variables take the place of pyxis's options:
 *   CONTAINER_MOUNTS       starts a container, with these mounts: PATH or SOURCE:TARGET, with spaces between
 *   CONTAINER_WRITABLE     --container-writable
 *   CONTAINER_REMAP_ROOT   --container-remap-root
 *   CONTAINER_UNSHARE_NET  --container-unshare=net, which leaves only the loopback interface
 *   PRIVATE_TMP            no container: mounts this directory on /tmp as root, as job_container/tmpfs does */
#define _GNU_SOURCE
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define IMAGE "/proc /sys /dev /usr/bin /usr/lib /usr/lib64 /etc/alternatives "
enum { S_JOB_LOCAL_TASK_COUNT = 6 };

const char plugin_name[] = "container", plugin_type[] = "spank";
const unsigned plugin_version = VERSION;
int spank_getenv(void *spank, const char *name, char *value, int size);
int spank_get_item(void *spank, int item, ...);

/* The tasks share this. `holder` is the process that keeps the container until all have joined, or -1 if it failed. */
static struct { atomic_int arrived, joined, holder; } *step;

static int is_set(void *spank, const char *name) {
    char value[16];
    return spank_getenv(spank, name, value, sizeof value) == 0;
}

static int put(const char *path, const char *format, int inner, int outer) {
    FILE *file = fopen(path, "w");
    return !file || fprintf(file, format, inner, outer) < 0 || fclose(file);
}

/* The working directory is the container's future root. */
static int bind_into_root(char *source) {
    char *colon = strchr(source, ':'), *target = (colon ? colon + 1 : source) + 1;
    if (colon) *colon = 0;
    for (char *slash = target; (slash = strchr(slash, '/')); *slash++ = '/') *slash = 0, mkdir(target, 0755);
    mkdir(target, 0755);
    return mount(source, target, NULL, MS_BIND | MS_REC, NULL);
}

static int bring_up_loopback(void) {
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    return ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFFLAGS, &request);
}

static int create(void *spank, char *mounts) {
    int uid = getuid(), gid = getgid(), as_root = is_set(spank, "CONTAINER_REMAP_ROOT");
    int net = is_set(spank, "CONTAINER_UNSHARE_NET") ? CLONE_NEWNET : 0;
    if (prctl(PR_SET_DUMPABLE, 1) || unshare(CLONE_NEWUSER | CLONE_NEWNS | net) ||
        put("/proc/self/setgroups", "deny", 0, 0) || put("/proc/self/uid_map", "%d %d 1", as_root ? 0 : uid, uid) ||
        put("/proc/self/gid_map", "%d %d 1", as_root ? 0 : gid, gid) || (net && bring_up_loopback()))
        return -1;
    if (mount("image", "/mnt", "tmpfs", 0, "mode=755") || chdir("/mnt") || mkdir("workspace", 0755) ||
        mkdir("tmp", 0755) || mount("tmpfs", "tmp", "tmpfs", MS_NOSUID | MS_NODEV, "mode=755") ||
        symlink("usr/bin", "bin") || symlink("usr/lib", "lib") || symlink("usr/lib64", "lib64"))
        return -1;
    for (char *entry = strtok(mounts, " "); entry; entry = strtok(NULL, " "))
        if (bind_into_root(entry)) return -1;
    if (syscall(SYS_pivot_root, ".", ".") || umount2(".", MNT_DETACH)) return -1;
    return is_set(spank, "CONTAINER_WRITABLE") ? 0 : mount(NULL, "/", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL);
}

/* The holder is forked twice, so that the task is left with no child. */
static void start_holder(void *spank, char *mounts) {
    pid_t child = fork();
    if (child == 0) {
        if (fork() == 0) {
            step->holder = create(spank, mounts) ? -1 : getpid();
            sleep(60);
        }
        _exit(0);
    }
    waitpid(child, NULL, 0);
}

static int open_namespace(const char *kind) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/ns/%s", step->holder, kind);
    return open(path, O_RDONLY | O_CLOEXEC);
}

int slurm_spank_init_post_opt(void *spank, int count, char **arguments) {
    step = mmap(NULL, sizeof *step, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return 0;
}

int slurm_spank_task_init_privileged(void *spank, int count, char **arguments) {
    char source[4096];
    if (spank_getenv(spank, "PRIVATE_TMP", source, sizeof source)) return 0;
    if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL)) return -1;
    return mount(source, "/tmp", NULL, MS_BIND, NULL);
}

int slurm_spank_task_init(void *spank, int count, char **arguments) {
    char mounts[4096] = IMAGE;
    int tasks = 0;
    if (spank_getenv(spank, "CONTAINER_MOUNTS", mounts + strlen(IMAGE), 2048)) return 0;
    spank_get_item(spank, S_JOB_LOCAL_TASK_COUNT, &tasks);
    if (step->arrived++ == 0) start_holder(spank, mounts);
    while (step->holder == 0) usleep(1000);
    if (step->holder < 0) return -1;

    int user = open_namespace("user"), mnt = open_namespace("mnt"), net = open_namespace("net");
    if (++step->joined == tasks) kill(step->holder, SIGKILL);
    if (setns(user, CLONE_NEWUSER) || setns(mnt, CLONE_NEWNS)) return -1;
    if (is_set(spank, "CONTAINER_UNSHARE_NET") && setns(net, CLONE_NEWNET)) return -1;
    return chdir("/workspace");
}
