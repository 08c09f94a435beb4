/* A GPU for the selftest's workload: the public calls of libcuda and cuBLAS that it makes, run on the CPU.
 * nsys records no kernel of it. Every kernel adds 1 to the word of each thread. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, NOT_FOUND = 500 };
static char *ptx;

int cuGetErrorName(int status, const char **name) { return *name = "CUDA_ERROR_OF_THE_DOUBLE", 0; }
/* With FAIL_UNDER_NSYS it works only without a profiler. */
int cuInit(unsigned flags) { return flags || (getenv("FAIL_UNDER_NSYS") && getenv("NSYS_PROFILING_SESSION_ID")); }
int cuDriverGetVersion(int *version) { return *version = 12080, 0; }
int cuDeviceGet(int *device, int number) { return *device = number, 0; }
int cuDeviceGetName(char *name, int size, int device) { return snprintf(name, size, "Double %d", device), 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = &ptx, 0; }
int cuCtxSetCurrent(void *context) { return context != &ptx; }
int cuCtxSynchronize(void) { return 0; }
int cuProfilerStart(void) { return 0; }
int cuProfilerStop(void) { return 0; }
int cuModuleLoadData(void **module, const char *text) { return !(*module = ptx = strdup(text)); }
int cuModuleGetFunction(void **kernel, char *module, const char *name) { return (*kernel = strstr(module, name)) ? 0 : NOT_FOUND; }
int cuMemAlloc_v2(void **address, size_t bytes) { return !(*address = malloc(bytes)); }
int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int cuMemcpyDtoH_v2(void *to, const void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }

int cuLaunchKernel(void *kernel, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads, unsigned threads_y,
                   unsigned threads_z, unsigned shared, void *stream, void **parameters, void **extra) {
    if (!kernel || blocks_y * blocks_z * threads_y * threads_z != 1 || shared || stream || extra) return INVALID_VALUE;
    uint32_t *words = *(uint32_t **)parameters[0];
    for (size_t thread = 0; thread < (size_t)blocks * threads; thread++) words[thread]++;
    return 0;
}

int cublasCreate_v2(void **handle) { return *handle = &ptx, 0; }

int cublasSgemm_v2(void *handle, int transpose_a, int transpose_b, int m, int n, int k, const float *alpha, const float *a,
                   int stride_a, const float *b, int stride_b, const float *beta, float *c, int stride_c) {
    if (handle != &ptx || transpose_a || transpose_b) return INVALID_VALUE;
    for (int column = 0; column < n; column++)
        for (int row = 0; row < m; row++) {
            float sum = 0, *out = &c[row + column * stride_c];
            for (int i = 0; i < k; i++) sum += a[row + i * stride_a] * b[i + column * stride_b];
            *out = *alpha * sum + *beta * *out;
        }
    return 0;
}
