#include "read/telemetry.h"

#include "tally/meter.h"

#include <string.h>

#define END_TEXT(text) ((text)[sizeof(text) - 1] = '\0')

/* Numbers need no check: a figure that comes out impossible is reported as unknown. */
static bool copy_meter(hl_meter *meter, const hl_block *block)
{
    const size_t head_size = offsetof(hl_meter, gauges);
    *meter = (hl_meter){0};
    memcpy(meter, block, HL_MIN(block->size, head_size));
    if (block->size < head_size + (uint64_t)meter->gauge_count * sizeof(hl_gauge))
        return false;
    memcpy(meter->gauges, (const char *)block + head_size,
           HL_MIN(meter->gauge_count, HL_METRIC_COUNT) * sizeof(hl_gauge));
    END_TEXT(meter->uuid);
    END_TEXT(meter->name);
    for (hl_metric metric = 0; metric < HL_METRIC_COUNT; metric++) {
        END_TEXT(meter->gauges[metric].source);
        END_TEXT(meter->gauges[metric].reason);
    }
    for (size_t at = 0; at < HL_COUNT(meter->stairs); at++)
        if (meter->stairs[at].count > HL_STAIR_COUNT)
            return false;
    return true;
}

static hl_metered *find_same(const hl_telemetry *telemetry, const hl_metered *wanted)
{
    HL_EACH (known,
             *(wanted->meter.flags & HL_METER_IS_HOST ? &telemetry->hosts : &telemetry->gpus))
        if (strcmp(known->host, wanted->host) == 0 &&
            strcmp(known->meter.uuid, wanted->meter.uuid) == 0)
            return known;
    return NULL;
}

static hotlap_status fail_damaged(const char *path)
{
    return HL_FAIL(HOTLAP_ERR_FORMAT,
                   "%s is damaged: its telemetry is impossible. Copy it again, or move it away to "
                   "read the rest of the recording",
                   path);
}

static hotlap_status add_meter(hl_telemetry *telemetry, const hl_view *view, const hl_block *block,
                               const char *path)
{
    const hl_text_block *host = hl_view_text(view, HL_TOPIC_HOST);
    hl_metered read;
    hl_copy_text(read.host, sizeof read.host, host ? host->bytes : "");
    if (!copy_meter(&read.meter, block))
        return fail_damaged(path);

    hl_metered *same = find_same(telemetry, &read);
    if (same) {
        hl_meter_merge(&same->meter, &read.meter);
        return HOTLAP_OK;
    }
    hl_metered *added = read.meter.flags & HL_METER_IS_HOST ? HL_APPEND(telemetry->hosts)
                                                            : HL_APPEND(telemetry->gpus);
    if (!added)
        return HL_FAIL_MEMORY();
    *added = read;
    return HOTLAP_OK;
}

hotlap_status hl_telemetry_add_file(hl_telemetry *telemetry, const hl_view *view, const char *path)
{
    const hl_file_header *header = hl_view_header(view);
    const hl_text_block *no_gpu =
        header->kind == HL_FILE_RUN ? hl_view_text(view, HL_TOPIC_NO_GPU) : NULL;
    if (no_gpu)
        hl_copy_text(telemetry->no_gpu, sizeof telemetry->no_gpu, no_gpu->bytes);

    for (const hl_block *block = NULL;
         header->kind == HL_FILE_RUN && (block = hl_view_next(view, block, HL_BLOCK_METER));)
        HL_TRY(add_meter(telemetry, view, block, path));
    return HOTLAP_OK;
}

static void subtract_all(hl_telemetry *later, const hl_metered_list *earlier)
{
    HL_EACH (before, *earlier) {
        hl_metered *same = find_same(later, before);
        if (same)
            hl_meter_subtract(&same->meter, &before->meter);
    }
}

void hl_telemetry_subtract(hl_telemetry *later, const hl_telemetry *earlier)
{
    subtract_all(later, &earlier->gpus);
    subtract_all(later, &earlier->hosts);
}

void hl_telemetry_free(hl_telemetry *telemetry)
{
    HL_VECTOR_FREE(telemetry->gpus);
    HL_VECTOR_FREE(telemetry->hosts);
}
