#ifndef HL_ANALYZE_LABEL_H
#define HL_ANALYZE_LABEL_H

#include "format/totals.h"

/* A name as it was recorded: any bytes. */
typedef struct hl_label {
    const char *text;
    size_t length;
    const char *kind; /* "op", "zone" or "runtime" */
} hl_label;

hl_label hl_label_of(const hl_name_block *name);

#endif
