/* One worker makes the driver calls, one at a time, without the lock. A call cannot be taken back,
 * so when one hangs, a watchdog leaves that worker to it and starts another, which passes over the
 * stuck probe until its call returns. */
#include "telemetry/sampler.h"

#include "base/clock.h"
#include "telemetry/watch.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#define STUCK_AFTER_NS (400 * HL_NS_PER_MS)
#define WATCHDOG_PERIOD_NS (100 * HL_NS_PER_MS)

/* With this many calls stuck on a device, it is the device that hangs and not a probe. */
#define MOST_STUCK_PER_DEVICE 2

/* Threads and connections outlast a watch by this much, since blocks come in loops. */
#define LINGER_NS (2 * HL_NS_PER_S)

#define HOLD_PATIENCE_NS (50 * HL_NS_PER_MS)

/* What hl_watch_read_now() counts as quick, and as long enough for levels to mean anything. */
#define QUICK_CALL_NS (HL_NS_PER_MS / 2)
#define ELAPSED_PER_CALL 20
#define LEAST_TIME_FOR_LEVELS_NS (10 * HL_NS_PER_MS)
#define EDGE_METRICS                                                                               \
    (HL_BIT(HL_METRIC_MEMORY) | HL_BIT(HL_METRIC_PROCESS_MEMORY) | HL_BIT(HL_METRIC_ENERGY) |      \
     HL_BIT(HL_METRIC_CPU_TIME))

#define HANGS "a call to the driver hangs"

struct hl_sampler {
    pthread_mutex_t lock;
    pthread_cond_t has_work, has_progress;

    hl_machine host, gpus; /* the searching thread's, until each is found */
    uint64_t search_began_ns;
    bool has_host, has_gpus;

    HL_VECTOR(hl_task *) tasks;
    size_t memory_task_count, other_task_count; /* of those that are wanted */
    hl_watch *watches;
    uint64_t last_watched_ns;
    hl_subjects subjects;

    bool has_worker, has_watchdog, is_stopped;
    unsigned holders, stuck_count;
    hl_task *current; /* what the worker is asking */
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `watch` is declared here */
#define EACH_WATCH(watch, sampler)                                                                 \
    for (hl_watch *watch = (sampler)->watches; watch; (watch) = (watch)->next)
/* NOLINTEND(bugprone-macro-parentheses) */

/* ---- Threads ---- */

static void lock(hl_sampler *sampler)
{
    pthread_mutex_lock(&sampler->lock);
}

static void unlock(hl_sampler *sampler)
{
    pthread_mutex_unlock(&sampler->lock);
}

/* False once the deadline has passed. */
static bool wait_on(hl_sampler *sampler, pthread_cond_t *condition, uint64_t deadline_ns)
{
    struct timespec deadline = {(time_t)(deadline_ns / HL_NS_PER_S),
                                (long)(deadline_ns % HL_NS_PER_S)};
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    int error = pthread_cond_timedwait(condition, &sampler->lock, &deadline);
    pthread_setcancelstate(cancel_state, NULL);
    return error != ETIMEDOUT;
}

static bool await_progress(hl_sampler *sampler, uint64_t deadline_ns)
{
    return !sampler->is_stopped && wait_on(sampler, &sampler->has_progress, deadline_ns);
}

/* The thread takes none of the program's signals. */
static bool spawn(void *(*body)(void *), void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    bool has_started = pthread_create(&thread, NULL, body, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (has_started)
        pthread_detach(thread);
    return has_started;
}

static void name_thread(void)
{
    pthread_setname_np(pthread_self(), "hotlap-sampler");
}

/* ---- Planning ---- */

static void plan_task(const hl_sampler *sampler, hl_task *task, uint64_t now_ns)
{
    if (task->interval_ns)
        task->rest_ns = now_ns + LINGER_NS;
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

static void plan(hl_sampler *sampler)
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

static bool is_blocked(const hl_sampler *sampler, const hl_task *task)
{
    unsigned count = 0;
    if (sampler->stuck_count >= MOST_STUCK_PER_DEVICE)
        HL_EACH (other, sampler->tasks)
            count += (*other)->is_stuck && (*other)->device == task->device;
    return task->is_stuck || count >= MOST_STUCK_PER_DEVICE;
}

static uint64_t due_ns(const hl_sampler *sampler, const hl_task *task)
{
    if (task->is_busy || is_blocked(sampler, task))
        return HL_NEVER;
    if (!hl_task_is_wanted(task))
        return task->is_started && !task->interval_ns ? task->rest_ns : HL_NEVER;
    return hl_task_due_ns(task, hl_task_reads(task, HL_BIT(HL_METRIC_MEMORY))
                                    ? sampler->memory_task_count
                                    : sampler->other_task_count);
}

/* Of the tasks that are due, one that is being waited for, else the one that is longest overdue.
 * With none, lowers `wake_ns` to when one will be. */
static hl_task *next_task(const hl_sampler *sampler, uint64_t now_ns, uint64_t *wake_ns)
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

/* ---- Asking ---- */

/* A new peak is the moment to learn whose memory it is, if the probe has not just been asked. */
static void look_at_processes(hl_sampler *sampler, const hl_device *device, uint64_t now_ns)
{
    HL_EACH (entry, sampler->tasks) {
        hl_task *task = *entry;
        if (task->device == device && hl_task_reads(task, HL_BIT(HL_METRIC_PROCESS_MEMORY)) &&
            now_ns >= task->asked_ns + ELAPSED_PER_CALL * hl_task_cost_ns(task))
            task->is_owed = true;
    }
}

static void deliver(hl_sampler *sampler, hl_task *task, const hl_sample *sample)
{
    uint64_t now_ns = hl_monotonic_ns();
    hl_device_explain(task->device, sample->present, "");
    hl_device_explain(task->device, sample->failed | sample->absent, sample->reason.text);
    bool is_new_peak = false;
    EACH_WATCH (watch, sampler)
        is_new_peak |= hl_watch_take(watch, task, sample, now_ns);
    if (is_new_peak)
        look_at_processes(sampler, task->device, now_ns);
}

static void copy_pids(hl_subjects *to, const pid_t *pids, size_t count)
{
    to->pids.count = 0;
    for (size_t at = 0; at < count; at++) {
        pid_t *pid = HL_APPEND(to->pids);
        if (pid)
            *pid = pids[at];
    }
}

/* False if the watchdog gave up on the call, and another thread is the worker now. */
static bool ask(hl_sampler *sampler, hl_task *task, hl_subjects *subjects)
{
    copy_pids(subjects, sampler->subjects.pids.items, sampler->subjects.pids.count);
    sampler->current = task;
    task->is_busy = true;
    task->is_urgent = task->is_owed = false;
    uint64_t asked_ns = task->asked_ns = hl_monotonic_ns();
    unlock(sampler);

    hl_sample sample = {0};
    task->probe.read(task->probe.state, subjects, &sample);
    uint64_t now_ns = hl_monotonic_ns();

    lock(sampler);
    bool was_stuck = task->is_stuck;
    task->is_busy = task->is_stuck = false;
    task->answered_ns = asked_ns;
    hl_task_note_cost(task, now_ns - asked_ns);
    task->device->flags |= sample.flags;
    if (sample.capacity_bytes)
        task->device->capacity_bytes = sample.capacity_bytes;
    hl_task_vet(task, &sample, now_ns);
    deliver(sampler, task, &sample);
    if (was_stuck) {
        sampler->stuck_count--;
        pthread_cond_signal(&sampler->has_work);
    } else {
        sampler->current = NULL;
    }
    return !was_stuck;
}

typedef struct errand {
    hl_sampler *sampler;
    hl_task *task;
    bool is_start, may_embed;
} errand;

static void finish_errand(const errand *done, bool is_started, const hl_reason *why_not)
{
    hl_task *task = done->task;
    task->is_busy = false;
    task->is_started = is_started;
    task->start_failed = done->is_start && !is_started;
    task->start_could_embed = done->may_embed;
    hl_device_explain(task->device, task->probe.metrics, why_not->text);
    pthread_cond_signal(&done->sampler->has_work);
    pthread_cond_broadcast(&done->sampler->has_progress);
}

static void *run_errand(void *argument)
{
    name_thread();
    errand *job = argument;
    const hl_probe *probe = &job->task->probe;
    hl_reason why_not = {""};
    bool is_started = job->is_start && probe->start(probe->state, job->may_embed, &why_not);
    if (!job->is_start)
        probe->stop(probe->state);
    lock(job->sampler);
    finish_errand(job, is_started, &why_not);
    unlock(job->sampler);
    free(job);
    return NULL;
}

static void start_or_stop(hl_sampler *sampler, hl_task *task)
{
    errand job = {sampler, task, !task->is_started, task->may_embed}, *copy = malloc(sizeof job);
    task->is_busy = true;
    if (copy)
        *copy = job;
    if (!copy || !spawn(run_errand, copy)) {
        free(copy);
        finish_errand(&job, false, &(hl_reason){"no thread could be started"});
    }
}

static bool holds_anything(const hl_sampler *sampler)
{
    HL_EACH (task, sampler->tasks)
        if ((*task)->probe.start && !(*task)->is_stuck && ((*task)->is_started || (*task)->is_busy))
            return true;
    return false;
}

static void *work(void *argument)
{
    name_thread();
    hl_sampler *sampler = argument;
    hl_subjects subjects = {.is_this_process = sampler->subjects.is_this_process};
    lock(sampler);
    for (bool is_worker = true; is_worker;) {
        uint64_t now_ns = hl_monotonic_ns(), wake_ns = now_ns + LINGER_NS;
        bool may_call = !sampler->holders && !sampler->is_stopped;
        hl_task *task = may_call ? next_task(sampler, now_ns, &wake_ns) : NULL;
        /* Waiters are woken once their questions are all answered, not after each. */
        if (!task || !task->is_urgent)
            pthread_cond_broadcast(&sampler->has_progress);

        if (task && task->probe.start && task->is_started != hl_task_is_wanted(task))
            start_or_stop(sampler, task);
        else if (task)
            is_worker = ask(sampler, task, &subjects);
        else if (sampler->watches || now_ns < sampler->last_watched_ns + LINGER_NS ||
                 holds_anything(sampler))
            wait_on(sampler, &sampler->has_work, wake_ns);
        else
            is_worker = sampler->has_worker = false;
    }
    unlock(sampler);
    HL_VECTOR_FREE(subjects.pids);
    return NULL;
}

static void count_as_hung(hl_watch *watch, const hl_task *task)
{
    hl_sample sample = {.failed = task->probe.metrics, .reason = {HANGS}};
    hl_watch_take(watch, task, &sample, hl_monotonic_ns());
}

static void abandon_call(hl_sampler *sampler)
{
    hl_task *task = sampler->current;
    sampler->current = NULL;
    task->is_stuck = true;
    sampler->stuck_count++;
    EACH_WATCH (watch, sampler)
        count_as_hung(watch, task);
    HL_EACH (other, sampler->tasks)
        if (is_blocked(sampler, *other) && !(*other)->is_hopeless)
            hl_device_explain((*other)->device, (*other)->probe.metrics, HANGS);
    sampler->has_worker = spawn(work, sampler);
    pthread_cond_broadcast(&sampler->has_progress);
}

static void *watch_over_worker(void *argument)
{
    name_thread();
    hl_sampler *sampler = argument;
    lock(sampler);
    /* Rounds are counted, not time, so a process that was suspended finds no call stuck. */
    uint64_t seen_ns = 0, rounds = 0;
    while (sampler->has_worker) {
        uint64_t asked_ns = sampler->current ? sampler->current->asked_ns : 0;
        rounds = asked_ns && asked_ns == seen_ns ? rounds + 1 : 0;
        seen_ns = asked_ns;
        if (rounds * WATCHDOG_PERIOD_NS >= STUCK_AFTER_NS)
            abandon_call(sampler);
        unlock(sampler);
        hl_sleep_ns(WATCHDOG_PERIOD_NS);
        lock(sampler);
    }
    sampler->has_watchdog = false;
    unlock(sampler);
    return NULL;
}

/* ---- Finding devices ---- */

static void add_tasks(hl_sampler *sampler, const hl_machine *machine)
{
    HL_EACH (device, machine->devices) {
        HL_EACH (probe, (*device)->probes) {
            hl_task *task = malloc(sizeof *task), **place = task ? HL_APPEND(sampler->tasks) : NULL;
            if (place) {
                *task = (hl_task){.device = *device, .probe = *probe};
                *place = task;
            } else {
                free(task);
            }
        }
    }
}

static void find(hl_sampler *sampler, hl_sensor *sense, hl_machine *machine, bool *is_found,
                 void (*add_to_watch)(hl_watch *, const hl_machine *))
{
    sense(machine);
    lock(sampler);
    add_tasks(sampler, machine);
    *is_found = true;
    EACH_WATCH (watch, sampler)
        add_to_watch(watch, machine);
    plan(sampler);
    pthread_cond_signal(&sampler->has_work);
    pthread_cond_broadcast(&sampler->has_progress);
    unlock(sampler);
}

/* The host comes first, so that it is measured even if a driver never starts. */
static void *search(void *argument)
{
    name_thread();
    hl_sampler *sampler = argument;
    find(sampler, hl_sense_host, &sampler->host, &sampler->has_host, hl_watch_add_host);
    find(sampler, hl_sense_gpus, &sampler->gpus, &sampler->has_gpus, hl_watch_add_gpus);
    return NULL;
}

static bool start_threads(hl_sampler *sampler)
{
    if (sampler->is_stopped)
        return false;
    if (!sampler->search_began_ns && spawn(search, sampler))
        sampler->search_began_ns = hl_monotonic_ns();
    sampler->has_worker = sampler->has_worker || spawn(work, sampler);
    sampler->has_watchdog = sampler->has_watchdog || spawn(watch_over_worker, sampler);
    return sampler->search_began_ns && sampler->has_worker;
}

/* ---- For callers ---- */

static void init_conditions(hl_sampler *sampler)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&sampler->has_work, &monotonic);
    pthread_cond_init(&sampler->has_progress, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

hl_sampler *hl_sampler_new(bool watches_this_process)
{
    hl_sampler *sampler = calloc(1, sizeof *sampler);
    if (!sampler)
        return NULL;
    pthread_mutex_init(&sampler->lock, NULL);
    init_conditions(sampler);
    sampler->subjects.is_this_process = watches_this_process;
    copy_pids(&sampler->subjects, &(pid_t){getpid()}, watches_this_process);
    return sampler;
}

void hl_sampler_set_pids(hl_sampler *sampler, const pid_t *pids, size_t count)
{
    lock(sampler);
    copy_pids(&sampler->subjects, pids, count);
    unlock(sampler);
}

void hl_watch_open(hl_sampler *sampler, hl_watch *watch)
{
    lock(sampler);
    watch->opened_ns = hl_monotonic_ns();
    watch->opened_unix_ns = hl_unix_ns();
    if (!start_threads(sampler)) {
        hl_set_reason(&watch->no_gpu, "the sampler's thread could not be started");
        unlock(sampler);
        return;
    }
    watch->next = sampler->watches;
    sampler->watches = watch;
    if (sampler->has_host)
        hl_watch_add_host(watch, &sampler->host);
    if (sampler->has_gpus)
        hl_watch_add_gpus(watch, &sampler->gpus);
    else
        hl_set_reason(&watch->no_gpu, "the GPU driver had not finished starting");
    HL_EACH (task, sampler->tasks)
        if ((*task)->is_stuck)
            count_as_hung(watch, *task);
    plan(sampler);
    pthread_cond_signal(&sampler->has_work);
    unlock(sampler);
}

const hl_machine *hl_sampler_await_drivers(hl_sampler *sampler, uint64_t patience_ns)
{
    lock(sampler);
    while (!sampler->has_gpus && await_progress(sampler, sampler->search_began_ns + patience_ns)) {
    }
    const hl_machine *machine = sampler->has_gpus ? &sampler->gpus : NULL;
    unlock(sampler);
    return machine;
}

static bool is_worth_waiting_for(const hl_sampler *sampler, const hl_watch *watch,
                                 const hl_task *task, uint64_t elapsed_ns)
{
    if (!hl_task_is_wanted(task) || is_blocked(sampler, task) || !hl_watch_meter(watch, task) ||
        (task->probe.start && !task->is_started))
        return false;
    if (hl_task_reads(task, HL_BIT(HL_METRIC_MEMORY)))
        return true;
    bool has_a_use = hl_task_reads(task, EDGE_METRICS) || elapsed_ns >= LEAST_TIME_FOR_LEVELS_NS;
    return has_a_use &&
           hl_task_cost_ns(task) <= HL_MAX(QUICK_CALL_NS, elapsed_ns / ELAPSED_PER_CALL);
}

void hl_watch_read_now(hl_sampler *sampler, hl_watch *watch, uint64_t elapsed_ns,
                       uint64_t patience_ns)
{
    lock(sampler);
    uint64_t now_ns = hl_monotonic_ns();
    /* Energy counts from its first reading, so even a slow one is taken now, beside the work. */
    HL_EACH (task, sampler->tasks)
        (*task)->is_owed |= !elapsed_ns && hl_task_reads(*task, HL_BIT(HL_METRIC_ENERGY)) &&
                            hl_watch_meter(watch, *task);
    bool is_pending;
    do {
        is_pending = false;
        HL_EACH (entry, sampler->tasks) {
            hl_task *task = *entry;
            if (task->answered_ns >= now_ns || hl_task_earliest_ns(task) > now_ns ||
                !is_worth_waiting_for(sampler, watch, task, elapsed_ns))
                continue;
            is_pending = true;
            if (!task->is_urgent && task->asked_ns < now_ns) {
                task->is_urgent = true;
                pthread_cond_signal(&sampler->has_work);
            }
        }
    } while (is_pending && await_progress(sampler, now_ns + patience_ns));
    unlock(sampler);
}

static bool has_heard_from(const hl_task *task, const hl_meter *meter)
{
    for (hl_metric metric = 0; metric < HL_METRIC_COUNT; metric++)
        if (hl_task_reads(task, HL_BIT(metric)) &&
            (meter->gauges[metric].count || meter->gauges[metric].failed_count))
            return true;
    return false;
}

bool hl_watch_await_activity(hl_sampler *sampler, hl_watch *watch, uint64_t patience_ns)
{
    lock(sampler);
    uint64_t deadline_ns = hl_monotonic_ns() + patience_ns;
    bool has_source, is_pending;
    do {
        has_source = is_pending = false;
        HL_EACH (entry, sampler->tasks) {
            const hl_task *task = *entry;
            const hl_meter *meter = hl_watch_meter(watch, task);
            if (!meter || !hl_task_reads(task, HL_ACTIVITY_METRICS) || !hl_task_is_wanted(task) ||
                is_blocked(sampler, task))
                continue;
            has_source |= task->is_started || !task->probe.start;
            is_pending |= !has_heard_from(task, meter);
        }
    } while (is_pending && await_progress(sampler, deadline_ns));
    unlock(sampler);
    return has_source;
}

void hl_watch_visit(hl_sampler *sampler, hl_watch *watch,
                    void (*visit)(const hl_watch *watch, void *context), void *context)
{
    lock(sampler);
    hl_watch_bring_up_to_date(watch, hl_monotonic_ns());
    visit(watch, context);
    unlock(sampler);
}

void hl_watch_close(hl_sampler *sampler, hl_watch *watch)
{
    lock(sampler);
    hl_watch **link = &sampler->watches;
    while (*link && *link != watch)
        link = &(*link)->next;
    if (*link)
        *link = watch->next;
    hl_watch_bring_up_to_date(watch, hl_monotonic_ns());
    plan(sampler);
    unlock(sampler);
}

void hl_sampler_rest(hl_sampler *sampler, uint64_t patience_ns)
{
    lock(sampler);
    pthread_cond_signal(&sampler->has_work);
    uint64_t deadline_ns = hl_monotonic_ns() + patience_ns;
    bool is_pending;
    do {
        is_pending = false;
        HL_EACH (entry, sampler->tasks) {
            hl_task *task = *entry;
            if (task->probe.start && !task->interval_ns) {
                task->rest_ns = 0;
                is_pending |= !task->is_stuck && (task->is_started || task->is_busy);
            }
        }
    } while (is_pending && await_progress(sampler, deadline_ns));
    unlock(sampler);
}

void hl_sampler_hold(hl_sampler *sampler)
{
    lock(sampler);
    sampler->holders++;
    for (uint64_t deadline_ns = hl_monotonic_ns() + HOLD_PATIENCE_NS;
         sampler->current && await_progress(sampler, deadline_ns);) {
    }
}

void hl_sampler_release(hl_sampler *sampler, bool is_in_child)
{
    sampler->holders--;
    if (is_in_child) {
        sampler->is_stopped = true;
        init_conditions(sampler); /* they still count the parent's waiters */
    }
    pthread_cond_signal(&sampler->has_work);
    unlock(sampler);
}

void hl_sampler_stop(hl_sampler *sampler)
{
    hl_sampler_hold(sampler);
    sampler->is_stopped = true;
    hl_sampler_release(sampler, false);
}
