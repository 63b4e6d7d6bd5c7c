/* worst_span DIRECTORY: times each of many zones while the timeline wraps and another thread forces
 * the recording to disk. Prints the 99.99th percentile and the maximum in nanoseconds, the same two
 * with no zone, the bytes of RSS that recording added, and how often write-back was forced. */
#include "base/clock.h"
#include "base/procfs.h"
#include "hotlap.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    ROUNDS = 100,
    ITERATIONS = 1000000,
    TIMELINE_BYTES = 16 << 20,
    BUCKET_NS = 100,
    BUCKET_COUNT = 10000
};

typedef struct spread {
    uint32_t counts[BUCKET_COUNT];
    uint64_t max_ns;
} spread;

static bool is_done;
static uint64_t write_backs;

/* Far more often than the kernel would, which waits 30 s. */
static void *force_write_back(void *directory)
{
    int fd = open(directory, O_RDONLY);
    while (!HL_LOAD(is_done) && syncfs(fd) == 0) {
        write_backs++;
        usleep(20000);
    }
    close(fd);
    return NULL;
}

HL_INLINE void time_round(spread *into, bool has_zone)
{
    for (int at = 0; at < ITERATIONS; at++) {
        uint64_t start = hl_monotonic_ns();
        if (has_zone) {
            HOTLAP_ZONE("zone");
        }
        uint64_t ns = hl_monotonic_ns() - start;
        into->counts[HL_MIN(ns / BUCKET_NS, BUCKET_COUNT - 1)]++;
        into->max_ns = HL_MAX(into->max_ns, ns);
    }
}

static void print_tail(const spread *of)
{
    uint64_t bucket = BUCKET_COUNT, slower = 0;
    while (slower <= ROUNDS * (uint64_t)ITERATIONS / 10000)
        slower += of->counts[--bucket];
    printf("%" PRIu64 " %" PRIu64 " ", (bucket + 1) * BUCKET_NS, of->max_ns);
}

static uint64_t peak_rss_bytes(void)
{
    hl_process_memory memory = {0};
    hl_procfs_memory(HL_THIS_PROCESS, &memory);
    return memory.peak_rss_bytes;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: worst_span DIRECTORY\n", stderr);
        return 2;
    }
    static spread zones, nothing;
    uint64_t rss_before = peak_rss_bytes();
    hotlap_options options = {sizeof options, argv[1], TIMELINE_BYTES};
    hotlap_recording *recording;
    pthread_t thread;
    if (hotlap_start(&options, &recording) != HOTLAP_OK ||
        pthread_create(&thread, NULL, force_write_back, argv[1]) != 0) {
        fprintf(stderr, "%s\n", hotlap_last_error());
        return 1;
    }
    for (int round = 0; round < ROUNDS; round++) {
        time_round(&zones, true);
        time_round(&nothing, false);
    }
    HL_STORE(is_done, true);
    pthread_join(thread, NULL);

    print_tail(&zones);
    print_tail(&nothing);
    printf("%" PRIu64 " %" PRIu64 "\n", peak_rss_bytes() - rss_before, write_backs);
    return hotlap_stop(recording) != HOTLAP_OK;
}
