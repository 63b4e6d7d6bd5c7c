/* How one sampled figure went over a run, in a run file. It stays the same size: when the run
 * outgrows the buckets, neighbours merge and each covers twice the time. */
#ifndef HL_FORMAT_HISTORY_H
#define HL_FORMAT_HISTORY_H

#include "format/file.h"

#define HL_HISTORY_BUCKETS 256

typedef struct hl_history_bucket {
    uint32_t count;
    float sum, min, max;
} hl_history_bucket;

typedef struct hl_history {
    uint64_t bucket_ns; /* zero before the first sample */
    hl_history_bucket buckets[HL_HISTORY_BUCKETS];
} hl_history;

#define HL_HISTORY_IN_BYTES 1u

typedef struct hl_history_block {
    hl_block block;
    uint32_t flags;
    uint32_t reserved;
    uint64_t start_unix_ns;
    char name[96]; /* ends with a NUL */
    hl_history history;
} hl_history_block;

_Static_assert(sizeof(hl_history_block) == 128 + 16 * HL_HISTORY_BUCKETS, "on-disk layout");

#endif
