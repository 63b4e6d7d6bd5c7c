#include "render/text_steps.h"

#include <inttypes.h>

enum {
    DEFAULT_RANK_ROWS = 16
};

void hl_text_ranks(const hl_page *page, const hl_report *report, const hl_style *style)
{
    static const char *const titles[] = {"Rank", "Step p50", "Busy",    "Idle", "Compute",
                                         "Comm", "Overlap",  "Tensors", NULL};
    if (report->ranks.count < 2)
        return;
    hl_table table = {.titles = titles};
    hl_buffer names = {0};
    size_t shown = hl_rows_shown(style, report->ranks.count, DEFAULT_RANK_ROWS);
    for (const hl_rank *rank = report->ranks.items; rank < report->ranks.items + shown; rank++) {
        const hl_process *process = rank->process;
        const hl_cell none = {"-"};
        size_t start = names.size;
        if (process->rank >= 0)
            hl_buffer_printf(&names, "%" PRId32, process->rank);
        else
            hl_buffer_text(&names, hl_path_name(hl_input_name(process->trace_path)));
        hl_cell *cells = hl_table_add(page, &table, "", names.size - start)->cells;
        cells[0] = process->steps.count ? hl_duration_cell(process->steps.steady.p50) : none;
        cells[1] = hl_duration_cell(rank->device.busy_ns);
        cells[2] = hl_duration_cell(rank->device.idle_ns);
        cells[3] = hl_duration_cell(rank->device.compute_ns);
        cells[4] = hl_duration_cell(rank->device.comm_ns);
        cells[5] = hl_share_cell(rank->device.comm_overlap_ns, rank->device.comm_ns, 0);
        cells[6] = process->peak_allocated_bytes < 0
                       ? none
                       : hl_bytes_cell((uint64_t)process->peak_allocated_bytes);
    }
    hl_page_table_of(page, &table, &names);
    if (shown < report->ranks.count)
        hl_page_paragraph(page, HL_INK_DIM, "", "... and %s more; --top 0 shows all",
                          hl_count_cell(report->ranks.count - shown).text);
}
