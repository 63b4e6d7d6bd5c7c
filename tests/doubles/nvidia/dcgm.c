/* DCGM. Its headers are in no package, so this reads and writes by offset, and shares no layout
 * with hotlap. It opens no socket. Its ids run against NVML's order, and start with a GPU that NVML
 * does not show. What is open is counted in the knobs "open_*". */
#include "knobs.h"

#include <stdio.h>
#include <string.h>

#define BLANK 140737488355328.0
#define VERSION_MISMATCH (-12)
#define DAEMON 11
#define EMBEDDED 12

#define AT(type, base, offset) (*(type *)((char *)(base) + (offset)))

#define ENTER()                                                                                    \
    do {                                                                                           \
        int code = is_initialized ? enter_call(__func__, ALL_GPUS) : -10;                          \
        if (code)                                                                                  \
            return code;                                                                           \
    } while (0)

static int is_initialized;
static unsigned group_count, members[64], reads[32];
static char field_group_names[64][64];
static unsigned field_group_count;

static int gpu_count(void)
{
    return (int)knob("count", ALL_GPUS, 1);
}

static int count_open(const char *what, int change)
{
    knob_add(what, ALL_GPUS, change);
    return 0;
}

int dcgmInit(void)
{
    is_initialized = 1;
    return enter_call(__func__, ALL_GPUS);
}

int dcgmShutdown(void)
{
    is_initialized = 0;
    return 0;
}

int dcgmConnect_v2(const char *address, void *options, uintptr_t *engine)
{
    ENTER();
    if (AT(uint32_t, options, 0) != 0x02000010 || AT(uint32_t, options, 4))
        return VERSION_MISMATCH;
    uint32_t timeout_ms = AT(uint32_t, options, 8);
    knob_set("connect_timeout_ms", ALL_GPUS, timeout_ms ? timeout_ms : 5000);
    knob_set("connect_is_unix", ALL_GPUS, AT(uint32_t, options, 12));
    if (knob("daemon", ALL_GPUS, 0) == 0)
        return -21;
    *engine = DAEMON;
    return count_open("open_connections", 1);
}

int dcgmDisconnect(uintptr_t engine)
{
    ENTER();
    return engine == DAEMON ? count_open("open_connections", -1) : -1;
}

int dcgmStartEmbedded(int mode, uintptr_t *engine)
{
    ENTER();
    *engine = EMBEDDED;
    return mode == 1 ? count_open("open_engines", 1) : -1;
}

int dcgmStopEmbedded(uintptr_t engine)
{
    ENTER();
    return engine == EMBEDDED ? count_open("open_engines", -1) : -1;
}

int dcgmGetAllSupportedDevices(uintptr_t engine, uint32_t *ids, int *count)
{
    ENTER();
    for (*count = 0; *count <= gpu_count(); ++*count)
        ids[*count] = (uint32_t)*count;
    return 0;
}

int dcgmGetDeviceAttributes(uintptr_t engine, uint32_t id, void *attributes)
{
    ENTER();
    if (AT(uint32_t, attributes, 0) != 0x03001464)
        return VERSION_MISMATCH;
    uint8_t bytes[16];
    char uuid[37];
    uuid_of(gpu_count() - (int)id, -1, bytes, uuid);
    memset((char *)attributes + 4, 0, 5220 - 4);
    snprintf((char *)attributes + 4148, 256, "GPU-%s", uuid);
    return 0;
}

int dcgmGroupCreate(uintptr_t engine, int type, const char *name, uintptr_t *group)
{
    ENTER();
    *group = group_count++ % 64;
    members[*group] = 0;
    return type == 1 ? count_open("open_groups", 1) : -1;
}

int dcgmGroupAddDevice(uintptr_t engine, uintptr_t group, uint32_t id)
{
    ENTER();
    members[group] |= 1u << id;
    reads[id] = 0;
    return 0;
}

int dcgmGroupDestroy(uintptr_t engine, uintptr_t group)
{
    ENTER();
    members[group] = 0;
    return count_open("open_groups", -1);
}

int dcgmFieldGroupCreate(uintptr_t engine, int count, uint16_t *ids, const char *name,
                         uintptr_t *fields)
{
    ENTER();
    for (int at = 0; at < 64; at++)
        if (strcmp(field_group_names[at], name) == 0)
            return -26;
    *fields = field_group_count++ % 64;
    snprintf(field_group_names[*fields], 64, "%s", name);
    return count_open("open_field_groups", 1);
}

int dcgmFieldGroupDestroy(uintptr_t engine, uintptr_t fields)
{
    ENTER();
    return count_open("open_field_groups", -1);
}

int dcgmWatchFields(uintptr_t engine, uintptr_t group, uintptr_t fields, int64_t period_us,
                    double keep_seconds, int keep_samples)
{
    ENTER();
    if (members[group] & (members[group] - 1))
        return -23;
    return period_us < 100000 ? -1 : count_open("open_watches", 1);
}

int dcgmUnwatchFields(uintptr_t engine, uintptr_t group, uintptr_t fields)
{
    ENTER();
    return count_open("open_watches", -1);
}

int dcgmUpdateAllFields(uintptr_t engine, int waits)
{
    ENTER();
    return 0;
}

/* Field N is "dcgm_N". They come in reverse order, and the first reading is a blank. */
int dcgmGetLatestValuesForFields(uintptr_t engine, int id, uint16_t *ids, uint32_t count,
                                 void *values)
{
    ENTER();
    int gpu = gpu_count() - id, is_watched = 0, is_warm = reads[id]++ > 0;
    for (int group = 0; group < 64; group++)
        is_watched |= (members[group] >> id & 1) != 0;
    for (size_t at = 0; at < count; at++) {
        char *value = (char *)values + at * 4120, name[16];
        uint16_t field = ids[count - 1 - at];
        snprintf(name, sizeof name, "dcgm_%u", field);
        AT(uint32_t, value, 0) = 0x01001018;
        AT(uint16_t, value, 4) = field;
        AT(uint16_t, value, 6) = (uint16_t)knob("dcgm_type", gpu, 'd');
        AT(int32_t, value, 8) = is_watched ? (int32_t)knob("dcgm_status", gpu, 0) : -16;
        AT(int64_t, value, 16) = (int64_t)knob("dcgm_stamp", gpu, seconds_now() * 1e6);
        AT(double, value, 24) = is_warm ? knob(name, gpu, 0) : BLANK;
    }
    return 0;
}
