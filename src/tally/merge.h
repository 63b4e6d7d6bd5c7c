/* Adds whole tallies together, and takes them apart again to make a window. */
#ifndef HL_TALLY_MERGE_H
#define HL_TALLY_MERGE_H

#include "base/clock.h"
#include "format/view.h"
#include "tally/tally.h"

/* Many tallies as one, in nanoseconds, with one row per name and one node per call path. Steps
 * belong to a process, and are left out. */
typedef struct hl_sum {
    hl_tally tally;
    hl_tree tree;
} hl_sum;

typedef enum hl_sign {
    HL_ADD = 1,
    HL_SUBTRACT = -1
} hl_sign;

hotlap_status hl_sum_new(hl_sum *sum, const hl_tally_limits *limits);
void hl_sum_free(hl_sum *sum);

/* A window is a later snapshot added and an earlier one subtracted, both at the same rate.
 * Subtract only after all additions. Snapshots of a running job are not of one instant, so a
 * figure can end up just below zero: read it with hl_not_negative(). */
hotlap_status hl_sum_merge(hl_sum *sum, const hl_view *view, hl_rate rate, hl_sign sign);

static inline uint64_t hl_not_negative(uint64_t figure)
{
    return figure > INT64_MAX ? 0 : figure;
}

#endif
