/* Which probe the sampler asks next. */
#include "telemetry/sampler_state.h"

/* With this many calls stuck on a device, it is the device that hangs and not a probe. */
#define MOST_STUCK_PER_DEVICE 2

static void plan_task(const hl_sampler *sampler, hl_task *task, uint64_t now_ns)
{
    if (task->interval_ns)
        task->rest_ns = now_ns + HL_LINGER_NS;
    else if (now_ns >= task->rest_ns)
        task->start_failed = false; /* a daemon may have come up since */
    task->interval_ns = 0;
    task->busy_share = 0;
    task->may_embed = false;
    EACH_WATCH (watch, sampler) {
        if (!hl_watch_meter(watch, task))
            continue;
        if (!task->interval_ns || watch->interval_ns < task->interval_ns)
            task->interval_ns = watch->interval_ns;
        task->busy_share = HL_MAX(task->busy_share, watch->busy_share);
        task->may_embed |= watch->may_embed_dcgm;
    }
}

void hl_plan(hl_sampler *sampler)
{
    uint64_t now_ns = sampler->last_watched_ns = hl_monotonic_ns();
    sampler->memory_task_count = sampler->other_task_count = 0;
    HL_EACH (task, sampler->tasks) {
        plan_task(sampler, *task, now_ns);
        if (hl_task_reads(*task, HL_BIT(HL_METRIC_MEMORY)))
            sampler->memory_task_count += hl_task_is_wanted(*task);
        else
            sampler->other_task_count += hl_task_is_wanted(*task);
    }
}

bool hl_is_blocked(const hl_sampler *sampler, const hl_task *task)
{
    unsigned count = 0;
    if (sampler->stuck_count >= MOST_STUCK_PER_DEVICE)
        HL_EACH (other, sampler->tasks)
            count += (*other)->is_stuck && (*other)->device == task->device;
    return task->is_stuck || count >= MOST_STUCK_PER_DEVICE;
}

static uint64_t due_ns(const hl_sampler *sampler, const hl_task *task)
{
    if (task->is_busy || hl_is_blocked(sampler, task))
        return HL_NEVER;
    if (!hl_task_is_wanted(task))
        return task->is_started && !task->interval_ns ? task->rest_ns : HL_NEVER;
    return hl_task_due_ns(task, hl_task_reads(task, HL_BIT(HL_METRIC_MEMORY))
                                    ? sampler->memory_task_count
                                    : sampler->other_task_count);
}

hl_task *hl_next_task(const hl_sampler *sampler, uint64_t now_ns, uint64_t *wake_ns)
{
    hl_task *next = NULL;
    HL_EACH (task, sampler->tasks) {
        uint64_t task_ns = due_ns(sampler, *task);
        if (task_ns <= now_ns && (*task)->is_urgent)
            return *task;
        if (task_ns < *wake_ns) {
            *wake_ns = task_ns;
            next = *task;
        }
    }
    return *wake_ns <= now_ns ? next : NULL;
}
