/* The figures in a row of ops[], which JSON and CSV both list. */
#ifndef HL_RENDER_OP_FIELDS_H
#define HL_RENDER_OP_FIELDS_H

#include "analyze/report.h"

typedef struct hl_op_fields {
    struct {
        const char *key;
        uint64_t value;
        bool is_known;
    } items[8];
} hl_op_fields;

static inline hl_op_fields hl_fields_of(const hl_op *op)
{
    bool has_spread = op->spread.samples != 0;
    return (hl_op_fields){{
        {"count", op->count, true},
        {"cpu_total_ns", op->cpu_total_ns, true},
        {"self_cpu_ns", op->self_cpu_ns, true},
        {"device_total_ns", op->device_total_ns, op->has_device_times},
        {"self_device_ns", op->self_device_ns, op->has_device_times},
        {"p50_ns", op->spread.p50, has_spread},
        {"p99_ns", op->spread.p99, has_spread},
        {"max_ns", op->spread.max, has_spread},
    }};
}

#endif
