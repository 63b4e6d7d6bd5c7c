/* The ranks, side by side. */
#include "analyze/report.h"

bool hl_tabulate_ranks(hl_report *report)
{
    HL_EACH (entry, report->processes) {
        const hl_process *process = *entry;
        if (!process->trace_path || (process->rank < 0 && report->processes.count == 1))
            continue;
        hl_rank *rank = HL_APPEND(report->ranks);
        if (!rank)
            return false;
        *rank = (hl_rank){process, hl_summarize_device(&process->device)};
    }
    return true;
}
