#include "knobs.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define MOST_KNOBS 1023

typedef struct entry {
    char name[48];
    int32_t gpu, is_ready;
    double value;
} entry;

typedef struct table {
    uint32_t count;
    entry entries[MOST_KNOBS];
} table;

static table *knobs;

void knobs_open(const char *path)
{
    int fd = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (path && (fd < 0 || ftruncate(fd, sizeof *knobs) != 0))
        abort();
    knobs = mmap(NULL, sizeof *knobs, PROT_READ | PROT_WRITE,
                 MAP_SHARED | (path ? 0 : MAP_ANONYMOUS), fd, 0);
    if (fd >= 0)
        close(fd);
}

__attribute__((constructor)) static void on_load(void)
{
    knobs_open(getenv("GPU_KNOBS"));
}

static entry *find(const char *prefix, const char *name, int gpu)
{
    size_t length = strlen(prefix);
    const char *start = length ? prefix : name;
    entry *for_all = NULL;
    const entry *end = knobs->entries + __atomic_load_n(&knobs->count, __ATOMIC_SEQ_CST);
    for (entry *at = knobs->entries; at < end; at++) {
        if (!__atomic_load_n(&at->is_ready, __ATOMIC_ACQUIRE) || at->name[0] != start[0] ||
            strncmp(at->name, prefix, length) != 0 || strcmp(at->name + length, name) != 0)
            continue;
        if (at->gpu == gpu)
            return at;
        for_all = at->gpu == ALL_GPUS ? at : for_all;
    }
    return for_all;
}

static double value_of(entry *found, double by_default)
{
    if (found)
        __atomic_load(&found->value, &by_default, __ATOMIC_SEQ_CST);
    return by_default;
}

double knob(const char *name, int gpu, double by_default)
{
    return value_of(find("", name, gpu), by_default);
}

void knob_set(const char *name, int gpu, double value)
{
    entry *found = find("", name, gpu);
    if (!found || found->gpu != gpu) {
        uint32_t index = __atomic_fetch_add(&knobs->count, 1, __ATOMIC_SEQ_CST);
        if (index >= MOST_KNOBS)
            abort();
        found = &knobs->entries[index];
        snprintf(found->name, sizeof found->name, "%s", name);
        found->gpu = gpu;
    }
    __atomic_store(&found->value, &value, __ATOMIC_SEQ_CST);
    __atomic_store_n(&found->is_ready, 1, __ATOMIC_RELEASE);
}

void knob_add(const char *name, int gpu, double amount)
{
    knob_set(name, gpu, knob(name, gpu, 0) + amount);
}

void knob_spike(int gpu, double bytes, double seconds)
{
    knob_add("used", gpu, bytes);
    sleep_for(seconds);
    knob_add("used", gpu, -bytes);
}

static double fault(const char *kind, const char *function, int gpu)
{
    entry *found = find(kind, function, gpu);
    return value_of(found || strstr(function, "Init") ? found : find(kind, "*", gpu), 0);
}

int enter_call(const char *function, int gpu)
{
    entry *calls = find("calls:", function, gpu);
    if (calls)
        knob_add(calls->name, calls->gpu, 1);
    while (fault("hang:", function, gpu) != 0)
        sleep_for(0.005);
    sleep_for(fault("delay:", function, gpu));
    return (int)fault("fail:", function, gpu);
}

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void sleep_for(double seconds)
{
    time_t whole = (time_t)seconds;
    if (seconds > 0)
        nanosleep(&(struct timespec){whole, (long)((seconds - (double)whole) * 1e9)}, NULL);
}

int is_loaded(int gpu)
{
    return seconds_now() < knob("busy_until", gpu, 0) + 0.5;
}

void uuid_of(int gpu, int slot, uint8_t bytes[16], char text[37])
{
    for (int at = 0; at < 16; at++) {
        bytes[at] = (uint8_t)(at == 0 ? 0xa0 + gpu : at == 1 ? slot + 1 : at * 0x11);
        text += snprintf(text, 4, at == 4 || at == 6 || at == 8 || at == 10 ? "-%02x" : "%02x",
                         bytes[at]);
    }
}
