/* The telemetry of `hotlap run`: one watch, from outside the job, on every GPU that it can see. */
#ifndef HL_SUPERVISE_MONITOR_H
#define HL_SUPERVISE_MONITOR_H

#include "supervise/descendants.h"
#include "telemetry/sampler.h"

#define HL_DEFAULT_INTERVAL_NS (100 * HL_NS_PER_MS)

/* Zeroed, it is not running, and all but hl_monitor_start() do nothing. */
typedef struct hl_monitor {
    hl_sampler *sampler;
    hl_watch watch;
    bool is_finished;
} hl_monitor;

/* Returns at once. Call it after the job is forked, so that the job inherits nothing of a driver.
 */
void hl_monitor_start(hl_monitor *monitor, uint64_t interval_ns, const hl_descendants *job);

void hl_monitor_follow(hl_monitor *monitor, const hl_descendants *job);

/* Takes the last readings. It waits little for a short job, and a second at most. */
void hl_monitor_finish(hl_monitor *monitor, const hl_run_block *run);

/* Adds the meters and their histories as they stand to a run file. */
void hl_monitor_write(hl_monitor *monitor, hl_buffer *image);

#endif
