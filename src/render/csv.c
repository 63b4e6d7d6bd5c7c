#include "render/escape.h"
#include "render/op_fields.h"
#include "render/render.h"

#include <inttypes.h>

void hl_render_csv(const hl_report *report, const hl_style *style, hl_buffer *out)
{
    hl_op_fields fields = hl_fields_of(&(hl_op){0});
    hl_buffer_text(out, "name,kind");
    for (size_t at = 0; at < HL_COUNT(fields.items); at++)
        hl_buffer_printf(out, ",%s", fields.items[at].key);
    hl_buffer_text(out, "\n");

    for (size_t row = 0; row < hl_rows_shown(style, report->ops.count, HL_ALL_ROWS); row++) {
        const hl_op *op = &report->ops.items[row];
        hl_add_csv_field(out, op->name.text, op->name.length);
        hl_buffer_printf(out, ",%s", op->name.kind);
        fields = hl_fields_of(op);
        for (size_t at = 0; at < HL_COUNT(fields.items); at++) {
            hl_buffer_text(out, ",");
            if (fields.items[at].is_known)
                hl_buffer_printf(out, "%" PRIu64, fields.items[at].value);
        }
        hl_buffer_text(out, "\n");
    }
}
