#include "render/heaviest.h"

#define NO_PARENT SIZE_MAX

typedef struct weighed_row {
    size_t index, parent;
    uint64_t weight, below;
} weighed_row;

/* A parent weighs no less than its child and comes earlier, so it also sorts earlier. */
static int compare_heavier_first(const void *left, const void *right)
{
    const weighed_row *a = left, *b = right;
    int order = HL_COMPARE(b->weight, a->weight);
    return order ? order : HL_COMPARE(a->index, b->index);
}

/* Frees the rows. */
static size_t *keep_heaviest(weighed_row *rows, size_t count, size_t most)
{
    size_t *places = rows ? hl_allocate(count + 1, sizeof *places) : NULL;
    if (places) {
        /* A span that is still open has no time of its own, nor has a list of modules. */
        for (weighed_row *row = rows + count; row-- > rows;) {
            row->weight = HL_MAX(row->weight, row->below);
            if (row->parent != NO_PARENT)
                rows[row->parent].below += HL_MIN(row->weight, ~rows[row->parent].below);
        }
        qsort(rows, count, sizeof *rows, compare_heavier_first);
        for (size_t at = 0; at < HL_MIN(count, most); at++)
            places[rows[at].index] = 1;
        for (size_t at = 0, kept = 0; at < count; at++)
            places[at] = places[at] ? ++kept : 0;
    }
    free(rows);
    return places;
}

size_t *hl_heaviest_calls(const hl_report *report, size_t most)
{
    weighed_row *rows = hl_allocate(report->calls.count + 1, sizeof *rows);
    for (size_t at = 0; rows && at < report->calls.count; at++) {
        const hl_call *call = &report->calls.items[at];
        rows[at] = (weighed_row){at, call->depth ? call->parent : NO_PARENT, call->cpu_total_ns, 0};
    }
    return keep_heaviest(rows, report->calls.count, most);
}

size_t *hl_heaviest_layers(const hl_report *report, size_t most)
{
    weighed_row *rows = hl_allocate(report->layers.count + 1, sizeof *rows);
    for (size_t at = 0; rows && at < report->layers.count; at++) {
        const hl_layer_row *row = &report->layers.items[at];
        rows[at] = (weighed_row){.index = at, .parent = row->depth ? row->parent : NO_PARENT};
        for (int pass = 0; pass < HL_PASSES; pass++)
            rows[at].weight += row->layer->ns[pass] + row->layer->device_ns[pass];
    }
    return keep_heaviest(rows, report->layers.count, most);
}

const hl_rank *hl_shown_rank(const hl_report *report, size_t row, size_t shown)
{
    const hl_rank *rank = &report->ranks.items[row];
    bool makes_way = row + 1 == shown && report->has_straggler && report->least_waiting_rank > rank;
    return makes_way ? report->least_waiting_rank : rank;
}

size_t hl_whole_characters(const char *text, size_t length, size_t most)
{
    if (length <= most)
        return length;
    size_t kept = most;
    while (kept && most - kept < 3 && (text[kept] & 0xc0) == 0x80)
        kept--;
    return kept;
}
