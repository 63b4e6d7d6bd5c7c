/* Samples over time, in bounded space, for charts and the counters of an exported timeline. */
#ifndef HL_TALLY_HISTORY_H
#define HL_TALLY_HISTORY_H

#include "format/history.h"

/* A zeroed history is empty. `at_ns` counts from its start. */
void hl_history_add(hl_history *history, double value, uint64_t at_ns);

/* Adds another launcher's readings of the same figure, each to the nearest bucket. */
void hl_history_merge(hl_history_block *sum, const hl_history_block *other);

/* Adds nothing for an empty one. */
void hl_image_add_history(hl_buffer *image, const hl_history *history, const char *name,
                          uint32_t flags, uint64_t start_unix_ns);

#endif
