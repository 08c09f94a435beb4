/* The kit's Slurm is linked with this library, which resolves every name to 127.0.0.1.
 *
 * Slurm asks with AI_ADDRCONFIG, for which glibc finds no address on a machine that has only a loopback
 * interface. The library also keeps the kit's daemons from listening on any other interface. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    struct addrinfo ours = {.ai_family = AF_INET};
    (void)name;
    if (hints) {
        ours.ai_flags = hints->ai_flags & ~AI_ADDRCONFIG;
        ours.ai_socktype = hints->ai_socktype;
    }
    return real("127.0.0.1", service, &ours, found);
}
