#include "read/telemetry.h"

#include "tally/meter.h"

#include <string.h>

#define END_TEXT(text) ((text)[sizeof(text) - 1] = '\0')

/* The view has checked every block's size, though it does not index telemetry's types. */
static const hl_block *next_block(const hl_view *view, const hl_block *previous)
{
    size_t at = previous ? hl_view_offset(view, previous) + previous->size : sizeof(hl_file_header);
    return at < view->image.size ? (const hl_block *)(view->image.bytes + at) : NULL;
}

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

static int compare_peaks(const void *a, const void *b)
{
    return HL_COMPARE(((const hl_allocator_peak *)a)->device,
                      ((const hl_allocator_peak *)b)->device);
}

static hotlap_status add_allocator(hl_telemetry *telemetry, const hl_allocator_block *block)
{
    hl_allocator_peak *peak = NULL;
    HL_EACH (known, telemetry->allocator_peaks)
        peak = known->device == block->device ? known : peak;
    if (!peak && !(peak = HL_APPEND(telemetry->allocator_peaks)))
        return HL_FAIL_MEMORY();
    peak->device = block->device;
    peak->allocated_bytes = HL_MAX(peak->allocated_bytes, block->peak_allocated_bytes);
    peak->reserved_bytes = HL_MAX(peak->reserved_bytes, block->peak_reserved_bytes);
    HL_SORT(telemetry->allocator_peaks, compare_peaks);
    return HOTLAP_OK;
}

hotlap_status hl_telemetry_add_file(hl_telemetry *telemetry, const hl_view *view, const char *path)
{
    const hl_file_header *header = hl_view_header(view);
    const hl_text_block *no_gpu =
        header->kind == HL_FILE_RUN ? hl_view_text(view, HL_TOPIC_NO_GPU) : NULL;
    if (no_gpu)
        hl_copy_text(telemetry->no_gpu, sizeof telemetry->no_gpu, no_gpu->bytes);

    for (const hl_block *block = NULL; (block = next_block(view, block));) {
        if (block->type == HL_BLOCK_METER && header->kind == HL_FILE_RUN)
            HL_TRY(add_meter(telemetry, view, block, path));
        else if (block->type == HL_BLOCK_ALLOCATOR && header->kind == HL_FILE_PROCESS)
            HL_TRY(add_allocator(telemetry, (const hl_allocator_block *)block));
    }
    return HOTLAP_OK;
}

bool hl_has_allocator_peaks(const hl_view *view)
{
    for (const hl_block *block = NULL; (block = next_block(view, block));)
        if (block->type == HL_BLOCK_ALLOCATOR)
            return true;
    return false;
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
    HL_VECTOR_FREE(telemetry->allocator_peaks);
}
