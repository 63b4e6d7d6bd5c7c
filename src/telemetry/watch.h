/* What the sampler does to a watch. It holds its lock for all of these. */
#ifndef HL_TELEMETRY_WATCH_H
#define HL_TELEMETRY_WATCH_H

#include "telemetry/sampler.h"
#include "telemetry/task.h"

void hl_watch_add_host(hl_watch *watch, const hl_machine *host);
void hl_watch_add_gpus(hl_watch *watch, const hl_machine *machine);

/* The meter that the task's readings go to, or NULL if the watch does not want them. */
hl_meter *hl_watch_meter(const hl_watch *watch, const hl_task *task);

/* True if the sample raised the peak of the device's memory. */
bool hl_watch_take(hl_watch *watch, const hl_task *task, const hl_sample *sample, uint64_t now_ns);

#define HL_CALL_HANGS "a call to the driver hangs"
void hl_watch_count_as_hung(hl_watch *watch, const hl_task *task);

/* Sets the meters' durations and capacities, and the reasons of gauges that have had no answer. */
void hl_watch_bring_up_to_date(hl_watch *watch, uint64_t now_ns);

#endif
