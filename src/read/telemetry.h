/* The GPUs and hosts of a profile. */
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

/* Zeroed, it says that nothing was sampled. */
typedef struct hl_telemetry {
    hl_metered_list gpus, hosts;
    char no_gpu[HL_REASON_BYTES]; /* why a launcher found none, or empty */
} hl_telemetry;

/* Takes what there is in a file of any kind. `path` is for messages. */
hotlap_status hl_telemetry_add_file(hl_telemetry *telemetry, const hl_view *view, const char *path);

/* Leaves what happened after an earlier reading of the same recording. */
void hl_telemetry_subtract(hl_telemetry *later, const hl_telemetry *earlier);

void hl_telemetry_free(hl_telemetry *telemetry);

#endif
