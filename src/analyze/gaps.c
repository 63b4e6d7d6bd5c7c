/* What the report cannot say, and why: losses, missing figures and warnings. */
#include "analyze/report.h"
#include "analyze/telemetry.h"

#include <inttypes.h>
#include <math.h>

static const struct {
    const char *key, *meaning;
} losses[HL_LOSS_COUNT] = {
    [HL_LOST_TOO_DEEP] = {"too_deep", "spans nested too deeply to be counted"},
    [HL_LOST_NAMES] = {"names", "spans put under \"(other names)\", past the limit on names"},
    [HL_LOST_CALL_PATHS] = {"call_paths",
                            "spans counted by name only, past the limit on call paths"},
    [HL_LOST_HISTOGRAM_SAMPLES] = {"percentile_samples", "spans left out of the percentiles"},
    [HL_LOST_UNMATCHED_ENDS] = {"unmatched_ends", "ends that matched no open span"},
    [HL_LOST_UNENDED_SPANS] = {"unended_spans", "spans that never ended, and are not counted"},
    [HL_LOST_NO_ROOM] = {"no_room", "events that the recorder had no room for"},
    [HL_LOST_COUNTER_VALUES] = {"counter_values", "counter values past the limit on names"},
    [HL_LOST_LONG_NAMES] = {"long_names", "names that were cut short"},
    [HL_LOST_TIMELINE_CHUNKS] = {"timeline_chunks",
                                 "timeline chunks not written (totals have their spans)"},
    [HL_LOST_PROCESSES] = {"processes", "processes that could not be recorded"},
    [HL_LOST_FILES] = {"files", "files missing from the recording, with their totals"},
    [HL_LOST_TRUNCATED_TRACES] = {"truncated_traces", "traces that are cut off"},
    [HL_LOST_BAD_TIMES] = {"bad_times",
                           "events left out for a negative, missing or overflowing time"},
    [HL_LOST_LATE_ACTIVITIES] =
        {"late_activities", "device activities that came too late to count fully as busy time"},
    [HL_LOST_KERNEL_NAMES] = {"kernel_names", "kernels in no row, past the limit on names"},
    [HL_LOST_DEVICES] = {"device_activities", "device activities past the limit on devices"},
};

static bool list_losses(hl_report *report)
{
    for (hl_loss cause = 0; cause < HL_LOSS_COUNT; cause++) {
        uint64_t count = hl_not_negative(report->profile->sum.tally.summary->lost[cause]);
        if (!count || !losses[cause].key)
            continue;
        hl_lost *lost = HL_APPEND(report->lost);
        if (!lost)
            return false;
        *lost = (hl_lost){losses[cause].key, losses[cause].meaning, count};
    }
    return true;
}

static HL_PRINTF(3, 4) bool add_gap(hl_report *report, const char *reason, const char *format, ...)
{
    hl_buffer path = {0};
    va_list arguments;
    va_start(arguments, format);
    hl_buffer_vprintf(&path, format, arguments);
    va_end(arguments);
    hl_gap *gap = path.failed ? NULL : HL_APPEND(report->unavailable);
    if (gap)
        *gap = (hl_gap){path.bytes, reason};
    else
        hl_buffer_free(&path);
    return gap != NULL;
}

/* ---- Warnings ---- */

bool hl_add_warning(hl_report *report, hl_buffer *text)
{
    bool added = !text->failed && hl_strings_add(&report->warnings, hl_buffer_string(text));
    hl_buffer_free(text);
    return added;
}

static bool ran_unhooked(const hl_process *process)
{
    /* A child that inherits a hooked PyTorch makes no file until it runs an operator. */
    return process->pytorch == HL_SOURCE_ABSENT && process->was_seen_with_pytorch &&
           (process->has_file || !process->was_seen_with_recorder);
}

static bool failed_check(const hl_process *process)
{
    return process->pytorch == HL_SOURCE_FAILED;
}

static bool has_failure(const hl_process *process)
{
    return process->failure != NULL;
}

/* Writes "process 12" or "process 12 and 3 more", and gives the first. NULL if none matches. */
static const hl_process *name_processes(const hl_report *report,
                                        bool (*matches)(const hl_process *), uint64_t unlisted,
                                        hl_buffer *text)
{
    const hl_process *first = NULL;
    uint64_t more = unlisted;
    HL_EACH (process, report->processes) {
        if (!matches(*process))
            continue;
        if (first)
            more++;
        else
            first = *process;
    }
    if (first)
        hl_buffer_printf(text, "process %" PRIu32, first->pid);
    if (more)
        hl_buffer_printf(text, first ? " and %" PRIu64 " more" : "%" PRIu64 " processes", more);
    return first;
}

static bool warn_of_missing_operators(hl_report *report)
{
    hl_buffer who = {0}, text = {0};
    const hl_process *first = name_processes(report, failed_check, 0, &who);
    if (first)
        hl_buffer_printf(&text,
                         "There are no operators from %s, whose PyTorch could not be hooked: %s. "
                         "A later hotlap may support that PyTorch.",
                         hl_buffer_string(&who), first->pytorch_reason);

    hl_buffer_truncate(&who, 0);
    name_processes(report, ran_unhooked, report->profile->unhooked_folded_count, &who);
    if (who.size)
        hl_buffer_printf(&text,
                         "%sThere are no operators from %s, where PyTorch ran but could not be "
                         "hooked. hotlap gets in through PYTHONPATH, so look for python -I, -E or "
                         "-S, a script that replaces PYTHONPATH, or a program that is not Python.",
                         text.size ? " " : "", who.bytes);
    hl_buffer_free(&who);

    if (text.size || text.failed)
        return hl_add_warning(report, &text) &&
               add_gap(report, report->warnings.items[report->warnings.count - 1], "ops");
    return !report->ops_are_off ||
           add_gap(report, "operators were switched off with --no-ops", "ops");
}

static bool warn_of_failures(hl_report *report)
{
    hl_buffer text = {0};
    hl_buffer_text(&text, "The recording of ");
    const hl_process *first = name_processes(report, has_failure, 0, &text);
    if (first) {
        hl_buffer_printf(&text, " is incomplete: %s.", first->failure);
        if (!hl_add_warning(report, &text))
            return false;
    }
    hl_buffer_free(&text);

    const hl_profile *profile = report->profile;
    HL_EACH (failure, profile->failures) {
        hl_buffer_printf(&text, "The recording is incomplete: %s.", *failure);
        if (!hl_add_warning(report, &text))
            return false;
    }
    if (!profile->live_directory || profile->state != HL_STATE_UNKNOWN)
        return true;
    hl_buffer_printf(&text,
                     "This is a copy on a network filesystem, so the last two seconds and the "
                     "timeline are missing. If %s is still there on the job's host, it has them.",
                     profile->live_directory);
    return hl_add_warning(report, &text);
}

/* ---- Missing figures ---- */

static const char unsplit[] = "steps were not split into phases";

static bool explain_ops(hl_report *report)
{
    static const char no_device[] = "no device activity was recorded";
    bool is_whole = !report->ops.count || report->has_device ||
                    (add_gap(report, no_device, "ops.device_total_ns") &&
                     add_gap(report, no_device, "ops.self_device_ns"));
    HL_EACH (op, report->ops) {
        static const char reason[] = "there was no room for some rows' histograms";
        if (!op->spread.samples)
            return is_whole && add_gap(report, reason, "ops.p50_ns") &&
                   add_gap(report, reason, "ops.p99_ns") && add_gap(report, reason, "ops.max_ns");
    }
    return is_whole;
}

static bool explain_memory(hl_report *report)
{
    static const char not_traced[] = "a trace does not have it";
    bool is_trace = report->profile->scope == HL_SCOPE_TRACE;
    const char *unseen =
        is_trace ? not_traced : "the process ended before its memory could be read";
    const char *no_allocator = is_trace
                                   ? "the trace has no memory events; they need profile_memory=True"
                                   : "no allocator statistics were recorded";
    bool has_allocator = report->allocator_peaks.count != 0;
    bool is_whole =
        (has_allocator ||
         (add_gap(report, no_allocator, "memory.peak_allocated_bytes") &&
          add_gap(report, no_allocator, "memory.peak_allocated_bytes_by_device"))) &&
        (report->allocator.reserved_bytes >= 0 ||
         add_gap(report, has_allocator ? "the memory events do not have it" : no_allocator,
                 "memory.peak_reserved_bytes")) &&
        add_gap(report, is_trace ? not_traced : "no device activity was recorded",
                "memory.peak_driver_bytes") &&
        (report->peak_rss_bytes || add_gap(report, unseen, "memory.peak_rss_bytes"));
    for (size_t at = 0; is_whole && at < report->processes.count; at++)
        if (!report->processes.items[at]->peak_rss_bytes)
            is_whole = add_gap(report, unseen, "processes.%zu.peak_rss_bytes", at);
    return is_whole;
}

static bool explain_steps(hl_report *report)
{
    static const char only_warmup[] = "there was no step after the warm-up";
    if (!report->steps)
        return true;
    return add_gap(report, unsplit, "steps.phases_ns") &&
           add_gap(report, report->has_device ? unsplit : "no device activity was recorded",
                   "steps.device_phases_ns") &&
           (report->steps->steady.samples || (add_gap(report, only_warmup, "steps.p50_ns") &&
                                              add_gap(report, only_warmup, "steps.p99_ns")));
}

static bool explain_devices(hl_report *report)
{
    static const char no_launch[] = "no device activity has a recorded launch";
    static const char *const delays[] = {"mean", "p50", "p99", "max"};
    bool is_whole = true, lacks_delay = false, lacks_memory = false, has_steps = false;
    for (size_t at = 0;
         report->has_device && !report->launch_delays.samples && at < HL_COUNT(delays); at++)
        is_whole = is_whole && add_gap(report, no_launch, "device.launch_delay_%s_ns", delays[at]);
    HL_EACH (rank, report->ranks) {
        lacks_delay |= !rank->device.launch_delay_count;
        lacks_memory |= rank->process->peak_allocated_bytes < 0;
        has_steps |= rank->process->steps.count != 0;
    }
    return is_whole &&
           (!lacks_delay || add_gap(report, no_launch, "ranks.device.launch_delay_mean_ns")) &&
           (!lacks_memory ||
            add_gap(report, "the trace has no memory events", "ranks.peak_allocated_bytes")) &&
           (!has_steps || (add_gap(report, unsplit, "ranks.steps.phases_ns") &&
                           add_gap(report, unsplit, "ranks.steps.device_phases_ns")));
}

static bool explain_counters(hl_report *report)
{
    static const char not_finite[] = "the values were NaN or infinite";
    static const char extreme[] = "the extreme came before the time that this report covers, or "
                                  "the values were NaN or infinite";
    for (size_t at = 0; at < report->counters.count; at++) {
        const hl_counter *counter = &report->counters.items[at];
        if ((isnan(counter->last) && !add_gap(report, not_finite, "counters.%zu.last", at)) ||
            (isnan(counter->min) && !add_gap(report, extreme, "counters.%zu.min", at)) ||
            (isnan(counter->max) && !add_gap(report, extreme, "counters.%zu.max", at)) ||
            (isnan(counter->mean) && !add_gap(report, not_finite, "counters.%zu.mean", at)))
            return false;
    }
    return true;
}

bool hl_explain_gaps(hl_report *report)
{
    return list_losses(report) && warn_of_missing_operators(report) && warn_of_failures(report) &&
           hl_warn_of_traces(report) && explain_devices(report) && explain_ops(report) &&
           explain_memory(report) && explain_steps(report) && explain_counters(report) &&
           hl_explain_telemetry(report, &report->profile->telemetry);
}
