/* Launches from two threads on the CUDA double, while a third opens and closes windows.
 * `make test-threads` runs it. */
#include "hotlap.h"

#include <cuda.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    LAUNCH_COUNT = 20000
};

static int launchers_left = 2;

static void check(int status)
{
    if (status) {
        fprintf(stderr, "status %d: %s\n", status, hotlap_last_error());
        exit(1);
    }
}

static void *launch(void *context)
{
    uint64_t ns = 100;
    CUfunction function;
    check((int)cuCtxSetCurrent(context));
    check((int)cuModuleGetFunction(&function, NULL, "spin"));
    for (int at = 0; at < LAUNCH_COUNT; at++) {
        HOTLAP_ZONE("launching");
        check((int)cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&ns}, NULL));
    }
    __atomic_fetch_sub(&launchers_left, 1, __ATOMIC_RELEASE);
    return NULL;
}

int main(void)
{
    CUcontext contexts[2];
    pthread_t threads[2];
    check((int)cuInit(0));
    for (int device = 0; device < 2; device++)
        check((int)cuDevicePrimaryCtxRetain(&contexts[device], device));
    for (int device = 0; device < 2; device++)
        check(pthread_create(&threads[device], NULL, launch, contexts[device]));
    while (__atomic_load_n(&launchers_left, __ATOMIC_ACQUIRE)) {
        hotlap_recording *window;
        check((int)hotlap_start(NULL, &window));
        check((int)hotlap_stop(window));
    }
    for (int device = 0; device < 2; device++)
        pthread_join(threads[device], NULL);
    return 0;
}
