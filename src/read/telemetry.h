/* The GPUs, hosts and allocator statistics of a profile. */
#ifndef HL_READ_TELEMETRY_H
#define HL_READ_TELEMETRY_H

#include "base/vector.h"
#include "format/telemetry.h"
#include "format/view.h"

typedef struct hl_metered {
    char host[HL_DEVICE_TEXT_BYTES];
    hl_meter meter;
} hl_metered;

typedef HL_VECTOR(hl_metered) hl_metered_list;

typedef struct hl_allocator_peak {
    uint32_t device;
    uint64_t allocated_bytes, reserved_bytes; /* in the process that had most */
} hl_allocator_peak;

/* Zeroed, it says that nothing was sampled. */
typedef struct hl_telemetry {
    hl_metered_list gpus, hosts;
    char no_gpu[HL_REASON_BYTES];                 /* why a launcher found none, or empty */
    HL_VECTOR(hl_allocator_peak) allocator_peaks; /* by device */
} hl_telemetry;

/* Takes what there is in a file of any kind. `path` is for messages. */
hotlap_status hl_telemetry_add_file(hl_telemetry *telemetry, const hl_view *view, const char *path);

bool hl_has_allocator_peaks(const hl_view *view);

/* Leaves what happened after an earlier reading of the same recording. */
void hl_telemetry_subtract(hl_telemetry *later, const hl_telemetry *earlier);

void hl_telemetry_free(hl_telemetry *telemetry);

#endif
