/* Streams the events that a recording's timeline still holds. */
#ifndef HL_READ_TIMELINE_H
#define HL_READ_TIMELINE_H

#include "format/timeline.h"
#include "format/totals.h"

typedef struct hl_event {
    hl_event_type type; /* never HL_EVENT_THREAD */
    uint32_t pid, thread_id;
    const hl_name_block *name; /* NULL for a step */
    uint64_t start_unix_ns, duration_ns;
    double value; /* of a counter */
} hl_event;

typedef hotlap_status hl_event_function(void *context, const hl_event *event);

/* Events come a chunk at a time, and within a chunk in the order in which they ended. Those of
 * folded processes are left out, since their names went with their files. */
hotlap_status hl_read_timeline(const char *directory, hl_event_function *take, void *context);

#endif
