#include "analyze/report.h"

#include <math.h>

hl_label hl_label_of(const hl_name_block *name)
{
    static const char *const kinds[HL_KIND_COUNT] = {
        [HL_KIND_OP] = "op",           [HL_KIND_ZONE] = "zone",     [HL_KIND_RUNTIME] = "runtime",
        [HL_KIND_COUNTER] = "counter", [HL_KIND_KERNEL] = "kernel",
    };
    return (hl_label){name->text, name->length, kinds[name->kind]};
}

bool hl_was_killed(const hl_profile *profile)
{
    return profile->state == HL_STATE_SIGNALED ||
           (profile->state == HL_STATE_UNKNOWN && !profile->was_stopped &&
            profile->scope != HL_SCOPE_TRACE && profile->processes.count);
}

void hl_describe_exception(hl_buffer *out, const hl_exception *exception)
{
    hl_buffer_printf(out, "%s%s%s", exception->type, exception->message[0] ? ": " : "",
                     exception->message);
    if (exception->line)
        hl_buffer_printf(out, " (at %s:%lu)", exception->file, exception->line);
}

/* ---- Counters ---- */

static int compare_counters(const void *a, const void *b)
{
    return strcmp(((const hl_counter *)a)->name.text, ((const hl_counter *)b)->name.text);
}

static double finite_or_unknown(double value)
{
    return isfinite(value) ? value : NAN;
}

static bool tabulate_counters(hl_report *report)
{
    const hl_tally *tally = &report->profile->sum.tally;
    for (const hl_counter_block *block = NULL;
         (block = hl_tally_next(tally, block, HL_BLOCK_COUNTER));) {
        if (!hl_not_negative(block->count))
            continue;
        hl_counter *counter = HL_APPEND(report->counters);
        if (!counter)
            return false;
        double last = finite_or_unknown(block->last);
        uint64_t finite_count = hl_not_negative(block->finite_count);
        *counter = (hl_counter){hl_label_of(hl_block_at(tally->base, block->name)),
                                block->count,
                                last,
                                last,
                                last,
                                last};
        if (block->count > 1) {
            counter->min = finite_or_unknown(block->min);
            counter->max = finite_or_unknown(block->max);
            counter->mean =
                finite_count ? finite_or_unknown(block->sum / (double)finite_count) : NAN;
        }
    }
    HL_SORT(report->counters, compare_counters);
    return true;
}

/* ---- Processes ---- */

static int compare_processes(const void *left, const void *right)
{
    const hl_process *a = *(const hl_process *const *)left, *b = *(const hl_process *const *)right;
    int order = HL_COMPARE(a->folded_count != 0, b->folded_count != 0);
    if (a->trace_path && b->trace_path)
        return HL_COMPARE(a->birth, b->birth);
    order = order ? order : HL_COMPARE(a->trace_path != NULL, b->trace_path != NULL);
    order = order ? order : strcmp(a->host ? a->host : "", b->host ? b->host : "");
    order = order ? order : HL_COMPARE(a->birth, b->birth);
    return order ? order : HL_COMPARE(a->pid, b->pid);
}

static bool summarize_processes(hl_report *report)
{
    const hl_profile *profile = report->profile;
    HL_EACH (process, profile->processes) {
        const hl_process **entry = HL_APPEND(report->processes);
        if (!entry)
            return false;
        *entry = process;
    }
    HL_SORT(report->processes, compare_processes);

    const hl_process *stepper = NULL;
    report->peak_rss_bytes = profile->peak_rss_bytes;
    HL_EACH (entry, report->processes) {
        const hl_process *process = *entry;
        report->process_count += HL_MAX(process->folded_count, 1);
        report->peak_rss_bytes = HL_MAX(report->peak_rss_bytes, process->peak_rss_bytes);
        report->ops_are_off |= process->sources[HL_SOURCE_PYTORCH].state == HL_SOURCE_SWITCHED_OFF;
        if (process->covered_ns > (report->busiest ? report->busiest->covered_ns : 0))
            report->busiest = process;
        /* Where there are ranks, the lowest takes over from this one. */
        if (process->steps.count > (stepper ? stepper->steps.count : 0))
            stepper = process;
    }
    report->explained_ns =
        report->busiest ? HL_MIN(report->busiest->covered_ns, profile->wall_ns) : 0;
    report->steps = stepper ? &stepper->steps : NULL;
    return true;
}

hotlap_status hl_report_build(hl_report *report, const hl_profile *profile, hl_sort_key sort)
{
    *report = (hl_report){
        .profile = profile,
        .timeline_gap_start_ns =
            hl_excess(profile->timeline.gap_start_unix_ns, profile->start_unix_ns),
        .timeline_gap_end_ns = hl_excess(profile->timeline.gap_end_unix_ns, profile->start_unix_ns),
    };
    if (hl_tabulate_devices(report) && hl_tabulate_ops(report, sort) && hl_tabulate_calls(report) &&
        tabulate_counters(report) && summarize_processes(report) && hl_tabulate_ranks(report) &&
        hl_tabulate_layers(report) && hl_explain_gaps(report) && hl_apply_rules(report))
        return HOTLAP_OK;
    hl_report_free(report);
    return HL_FAIL_MEMORY();
}

void hl_report_free(hl_report *report)
{
    HL_VECTOR_FREE(report->ops);
    HL_VECTOR_FREE(report->calls);
    HL_VECTOR_FREE(report->counters);
    HL_VECTOR_FREE(report->kernels);
    HL_VECTOR_FREE(report->transfers);
    hl_strings_free(&report->demangled_names);
    HL_VECTOR_FREE(report->allocator_peaks);
    HL_EACH (rank, report->ranks)
        hl_steps_free(&rank->steps);
    HL_VECTOR_FREE(report->ranks);
    HL_VECTOR_FREE(report->layers);
    HL_EACH (finding, report->findings) {
        hl_buffer_free(&finding->message);
        HL_VECTOR_FREE(finding->evidence);
    }
    HL_VECTOR_FREE(report->findings);
    HL_VECTOR_FREE(report->processes);
    HL_VECTOR_FREE(report->lost);
    HL_EACH (gap, report->unavailable)
        free(gap->path);
    HL_VECTOR_FREE(report->unavailable);
    hl_strings_free(&report->warnings);
}
