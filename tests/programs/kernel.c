/* Runs the kernel `spin` through the driver's API, for about a second. It needs no CUDA toolkit. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char PTX[] = ".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry spin() { ret; }\n";
static void *driver;

#define CALL(name, types, ...)                                   \
    do {                                                         \
        int status = ((int(*) types)dlsym(driver, name))(__VA_ARGS__); \
        if (status) fprintf(stderr, "%s: %d\n", name, status), exit(1); \
    } while (0)

int main(void) {
    void *context, *module, *kernel;
    int device;
    if (!(driver = dlopen("libcuda.so.1", RTLD_NOW))) return fprintf(stderr, "%s\n", dlerror()), 1;
    CALL("cuInit", (unsigned), 0);
    CALL("cuDeviceGet", (int *, int), &device, 0);
    CALL("cuDevicePrimaryCtxRetain", (void **, int), &context, device);
    CALL("cuCtxSetCurrent", (void *), context);
    CALL("cuModuleLoadData", (void **, const void *), &module, PTX);
    CALL("cuModuleGetFunction", (void **, void *, const char *), &kernel, module, "spin");
    CALL("cuProfilerStart", (void));
    for (int i = 0; i < 100; i++) {
        CALL("cuLaunchKernel", (void *, int, int, int, int, int, int, int, void *, void *, void *), kernel, 1024, 1, 1, 256,
             1, 1, 0, NULL, NULL, NULL);
        CALL("cuCtxSynchronize", (void));
        usleep(10000);
    }
    CALL("cuProfilerStop", (void));
    return 0;
}
