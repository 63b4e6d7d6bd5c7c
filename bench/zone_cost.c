/* zone_cost THREADS DIRECTORY [PEER]: prints, for each round on each thread, the nanoseconds that
 * two bare reads of the CPU's counter take, or the zone of the library PEER, and then those of a
 * zone. The timeline is on, and it wraps. */
#include "base/clock.h"
#include "hotlap.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

/* A round fills many chunks, so writing them out is part of every figure. */
enum {
    ROUNDS = 400,
    PEER_ROUNDS = 50, /* a peer may keep every event in memory */
    ITERATIONS = 200000,
    MOST_THREADS = 64
};

static pthread_barrier_t together;

static __attribute__((noinline)) void read_counter_twice(int count)
{
    for (int at = 0; at < count; at++) {
        uint64_t start = hl_cpu_counter();
        uint64_t ticks = hl_cpu_counter() - start;
        __asm__ volatile("" : : "r"(ticks));
    }
}

static __attribute__((noinline)) void record_zones(int count)
{
    for (int at = 0; at < count; at++) {
        HOTLAP_ZONE("zone");
    }
}

static void (*baseline)(int count) = read_counter_twice;
static int rounds = ROUNDS;

static double time_each(void (*loop)(int count))
{
    pthread_barrier_wait(&together);
    uint64_t start = hl_monotonic_ns();
    loop(ITERATIONS);
    return (double)(hl_monotonic_ns() - start) / (double)ITERATIONS;
}

static void *run_rounds(void *unused)
{
    double bare[ROUNDS], zone[ROUNDS];
    for (int round = 0; round < rounds; round++) {
        bare[round] = time_each(baseline);
        zone[round] = time_each(record_zones);
    }
    for (int round = 0; round < rounds; round++)
        printf("%f %f\n", bare[round], zone[round]);
    return unused;
}

int main(int argc, char **argv)
{
    unsigned long count = argc == 3 || argc == 4 ? strtoul(argv[1], NULL, 10) : 0;
    if (count < 1 || count > MOST_THREADS) {
        fputs("usage: zone_cost THREADS DIRECTORY [PEER]\n", stderr);
        return 2;
    }
    if (argv[3]) {
        void *peer = dlopen(argv[3], RTLD_NOW);
        baseline = peer ? dlsym(peer, "record_zones") : NULL;
        rounds = PEER_ROUNDS;
        if (!baseline) {
            fprintf(stderr, "%s\n", dlerror());
            return 1;
        }
    }
    hotlap_options options = {.struct_size = sizeof options, .path = argv[2]};
    hotlap_recording *recording;
    if (hotlap_start(&options, &recording) != HOTLAP_OK) {
        fprintf(stderr, "%s\n", hotlap_last_error());
        return 1;
    }

    pthread_t threads[MOST_THREADS];
    pthread_barrier_init(&together, NULL, (unsigned)count);
    for (size_t at = 0; at < count; at++)
        if (pthread_create(&threads[at], NULL, run_rounds, NULL) != 0)
            return 1;
    for (size_t at = 0; at < count; at++)
        pthread_join(threads[at], NULL);
    return hotlap_stop(recording) != HOTLAP_OK;
}
