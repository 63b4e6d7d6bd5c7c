#include "analyze/telemetry.h"

#include "tally/meter.h"

#include <stdio.h>

const hl_metered *hl_fullest_gpu(const hl_telemetry *telemetry)
{
    const hl_metered *fullest = NULL;
    double most = -1;
    HL_EACH (gpu, telemetry->gpus) {
        hl_value peak = hl_meter_figure(&gpu->meter, HOTLAP_PEAK_MEMORY_BYTES);
        double share =
            gpu->meter.capacity_bytes ? peak.number / (double)gpu->meter.capacity_bytes : 0;
        if (!peak.why && share > most) {
            most = share;
            fullest = gpu;
        }
    }
    return fullest;
}

/* Takes over `path`, which is NULL if there was no memory for it. */
static bool note_gap(hl_report *report, char *path, const char *reason)
{
    hl_gap *gap = path ? HL_APPEND(report->unavailable) : NULL;
    if (gap)
        *gap = (hl_gap){path, reason};
    else
        free(path);
    return gap != NULL;
}

static bool explain_figure(hl_report *report, const char *list_key, const hl_metered_list *list,
                           hotlap_figure figure)
{
    for (size_t at = 0; at < list->count; at++) {
        const char *why = hl_meter_figure(&list->items[at].meter, figure).why;
        char path[96];
        snprintf(path, sizeof path, "%s.%zu.%s", list_key, at, hl_figure_key(figure));
        if (why && !note_gap(report, strdup(path), why))
            return false;
    }
    return true;
}

static uint64_t failures_in(const hl_metered_list *list)
{
    uint64_t count = 0;
    HL_EACH (item, *list)
        count += hl_meter_failures(&item->meter);
    return count;
}

bool hl_explain_telemetry(hl_report *report, const hl_telemetry *telemetry)
{
    if (!telemetry->gpus.count && telemetry->no_gpu[0] &&
        !note_gap(report, strdup("gpus"), telemetry->no_gpu))
        return false;
    for (hotlap_figure figure = 0; figure < HL_FIGURE_COUNT; figure++) {
        bool is_host = figure >= HL_FIRST_HOST_FIGURE;
        if (!explain_figure(report, is_host ? "hosts" : "gpus",
                            is_host ? &telemetry->hosts : &telemetry->gpus, figure))
            return false;
    }

    uint64_t failures = failures_in(&telemetry->gpus) + failures_in(&telemetry->hosts);
    hl_lost *lost = failures ? HL_APPEND(report->lost) : NULL;
    if (lost)
        *lost = (hl_lost){"telemetry_readings",
                          "sensor readings that hung, failed or made no sense", failures};
    return lost || !failures;
}
