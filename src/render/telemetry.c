#include "render/telemetry.h"

#include "analyze/telemetry.h"
#include "tally/meter.h"

#include <inttypes.h>
#include <stdio.h>

#define MOST_GPU_ROWS 8
#define NEARLY_FULL_PCT 95
#define NOTABLE_THROTTLING_PCT 5

static bool is_whole_number(hotlap_figure figure)
{
    return hl_ends_with(hl_figure_key(figure), "_bytes") || figure == HOTLAP_HOST_CPU_NS;
}

hl_cell hl_gpu_label(const hl_meter *meter)
{
    hl_cell cell = {"GPU"};
    if (meter->index >= 0)
        snprintf(cell.text, sizeof cell.text, "cuda:%" PRId32, meter->index);
    return cell;
}

/* ---- JSON ---- */

static void add_figures(hl_json *json, const hl_meter *meter, hotlap_figure first,
                        hotlap_figure end)
{
    for (hotlap_figure figure = first; figure < end; figure++) {
        hl_value value = hl_meter_figure(meter, figure);
        if (!value.why && is_whole_number(figure))
            hl_json_integer(json, hl_figure_key(figure), (uint64_t)value.number);
        else
            hl_json_number(json, hl_figure_key(figure), value.number);
    }
}

static void add_flag(hl_json *json, const char *key, bool is_set)
{
    hl_json_literal(json, key, is_set ? "true" : "false");
}

static void add_gpu(hl_json *json, const hl_metered *gpu)
{
    const hl_meter *meter = &gpu->meter;
    const hl_gauge *activity = &meter->gauges[HL_METRIC_SM_ACTIVE];
    hl_json_open(json, NULL, '{');
    hl_json_string(json, "uuid", meter->uuid);
    hl_json_string(json, "name", meter->name);
    hl_json_string(json, "host", gpu->host);
    hl_json_integer_or_null(json, "index", (uint64_t)meter->index, meter->index >= 0);
    add_figures(json, meter, 0, HL_FIRST_HOST_FIGURE);
    hl_json_open(json, "throttle_reasons", '[');
    for (uint32_t bit = 1; bit; bit <<= 1)
        if (hl_throttle_name(meter->throttle_reasons & bit))
            hl_json_string(json, NULL, hl_throttle_name(bit));
    hl_json_close(json, ']');
    hl_json_string(json, "activity_source", activity->count ? activity->source : NULL);
    hl_json_string(json, "energy_method",
                   hl_meter_figure(meter, HOTLAP_ENERGY_J).why ? NULL
                   : hl_meter_counts_energy(meter)             ? "counter"
                                                               : "sampled");
    add_flag(json, "is_mig", meter->flags & HL_METER_IS_MIG);
    add_flag(json, "index_is_guessed", meter->flags & HL_METER_INDEX_IS_GUESSED);
    add_flag(json, "memory_includes_reserved", meter->flags & HL_METER_COUNTS_RESERVED);
    hl_json_integer(json, "sample_count", meter->gauges[HL_METRIC_MEMORY].count);
    hl_json_integer(json, "failed_readings", hl_meter_failures(meter));
    hl_json_close(json, '}');
}

void hl_json_telemetry(hl_json *json, const hl_telemetry *telemetry)
{
    hl_json_open(json, "gpus", '[');
    HL_EACH (gpu, telemetry->gpus)
        add_gpu(json, gpu);
    hl_json_close(json, ']');
    hl_json_open(json, "hosts", '[');
    HL_EACH (host, telemetry->hosts) {
        hl_json_open(json, NULL, '{');
        hl_json_string(json, "host", host->host);
        add_figures(json, &host->meter, HL_FIRST_HOST_FIGURE, HL_FIGURE_COUNT);
        hl_json_close(json, '}');
    }
    hl_json_close(json, ']');
}

/* ---- Text ---- */

static hl_cell figure_cell(const hl_meter *meter, hotlap_figure figure)
{
    hl_value value = hl_meter_figure(meter, figure);
    hl_cell cell = {"-"};
    if (value.why)
        return cell;
    if (figure == HOTLAP_HOST_CPU_NS)
        return hl_duration_cell((uint64_t)value.number);
    if (is_whole_number(figure))
        return hl_bytes_cell((uint64_t)value.number);
    if (figure == HOTLAP_POWER_W)
        snprintf(cell.text, sizeof cell.text, "%.0f W", value.number);
    else if (figure != HOTLAP_ENERGY_J && figure != HOTLAP_HOST_ENERGY_J)
        snprintf(cell.text, sizeof cell.text, "%.0f%%", value.number);
    else if (value.number < 999.5)
        snprintf(cell.text, sizeof cell.text, "%.3g J", value.number);
    else if (value.number < 999.5e3)
        snprintf(cell.text, sizeof cell.text, "%.3g kJ", value.number / 1e3);
    else
        snprintf(cell.text, sizeof cell.text, "%.2f kWh", value.number / 3.6e6);
    return cell;
}

static bool has_figure(const hl_meter *meter, hotlap_figure figure)
{
    return !hl_meter_figure(meter, figure).why;
}

/* With its host, where there are several. */
static void add_place(hl_buffer *out, const hl_telemetry *telemetry, const hl_metered *gpu)
{
    if (telemetry->hosts.count > 1)
        hl_buffer_printf(out, "%.*s ", (int)strcspn(gpu->host, "."), gpu->host);
    hl_buffer_text(out, hl_gpu_label(&gpu->meter).text);
}

static void add_gpu_memory(const hl_page *page, const hl_telemetry *telemetry)
{
    static const char label[] = "  GPU memory   ";
    const hl_metered *fullest = hl_fullest_gpu(telemetry);
    if (!fullest) {
        hl_page_paragraph(
            page, HL_INK_PLAIN, label, "unknown: %s",
            hl_meter_figure(&telemetry->gpus.items[0].meter, HOTLAP_PEAK_MEMORY_BYTES).why);
        return;
    }
    const hl_meter *meter = &fullest->meter;
    double peak = hl_meter_figure(meter, HOTLAP_PEAK_MEMORY_BYTES).number;
    bool is_nearly_full =
        meter->capacity_bytes && peak * 100 >= (double)meter->capacity_bytes * NEARLY_FULL_PCT;
    hl_buffer text = {0};
    hl_buffer_printf(&text, "peak %s", hl_bytes_cell((uint64_t)peak).text);
    if (meter->capacity_bytes)
        hl_buffer_printf(&text, " of %s (%s)", hl_bytes_cell(meter->capacity_bytes).text,
                         hl_share_cell((uint64_t)peak, meter->capacity_bytes, 0).text);
    hl_buffer_text(&text, " on ");
    add_place(&text, telemetry, fullest);
    if (telemetry->gpus.count > 1)
        hl_buffer_printf(&text, ", the fullest of %zu", telemetry->gpus.count);
    hl_page_paragraph(page, is_nearly_full ? HL_INK_ALERT : HL_INK_PLAIN, label, "%s",
                      hl_buffer_string(&text));
    hl_buffer_free(&text);
}

static void add_host(const hl_page *page, const hl_meter *host)
{
    const hl_gauge *cpu = &host->gauges[HL_METRIC_CPU_TIME];
    if (!has_figure(host, HOTLAP_HOST_CPU_NS))
        return;
    hl_buffer text = {0};
    hl_buffer_printf(&text, "%s of CPU time, or %.2f cores",
                     figure_cell(host, HOTLAP_HOST_CPU_NS).text,
                     (cpu->last - cpu->first) / (double)(cpu->last_ns - cpu->first_ns));
    if (has_figure(host, HOTLAP_HOST_MEMORY_LIMIT_BYTES))
        hl_buffer_printf(&text, "; memory limit %s",
                         figure_cell(host, HOTLAP_HOST_MEMORY_LIMIT_BYTES).text);
    if (has_figure(host, HOTLAP_HOST_ENERGY_J))
        hl_buffer_printf(&text, "; all CPUs took %s", figure_cell(host, HOTLAP_HOST_ENERGY_J).text);
    hl_page_paragraph(page, HL_INK_PLAIN, "  Host         ", "%s", hl_buffer_string(&text));
    hl_buffer_free(&text);
}

void hl_page_telemetry_summary(const hl_page *page, const hl_telemetry *telemetry)
{
    if (telemetry->gpus.count)
        add_gpu_memory(page, telemetry);
    else if (telemetry->no_gpu[0])
        hl_page_paragraph(page, HL_INK_DIM, "  GPU          ", "%s", telemetry->no_gpu);

    if (telemetry->hosts.count == 1)
        add_host(page, &telemetry->hosts.items[0].meter);
}

static void add_gpu_notes(const hl_page *page, const hl_telemetry *telemetry, const hl_metered *gpu)
{
    const hl_meter *meter = &gpu->meter;
    const hl_gauge *memory = &meter->gauges[HL_METRIC_MEMORY];
    hl_buffer place = {0}, causes = {0};
    add_place(&place, telemetry, gpu);
    hl_add_throttle_names(&causes, meter->throttle_reasons, ", ");
    if (hl_meter_figure(meter, HOTLAP_THROTTLED_PCT).number >= NOTABLE_THROTTLING_PCT)
        hl_page_paragraph(page, HL_INK_PLAIN, "", "%s was throttled for %s of the time (%s).",
                          hl_buffer_string(&place), figure_cell(meter, HOTLAP_THROTTLED_PCT).text,
                          hl_buffer_string(&causes));
    if (memory->reason[0] && (memory->failed_count || !hl_meter_has_readings(meter)))
        hl_page_paragraph(page, HL_INK_ALERT, "", "%s: %s.", hl_buffer_string(&place),
                          memory->reason);
    hl_buffer_free(&place);
    hl_buffer_free(&causes);
}

void hl_page_gpu_table(const hl_page *page, const hl_telemetry *telemetry)
{
    static const struct {
        const char *title;
        hotlap_figure figure;
    } columns[] = {
        {"Peak", HOTLAP_PEAK_MEMORY_BYTES}, {"This job", HOTLAP_PROCESS_PEAK_MEMORY_BYTES},
        {"Busy", HOTLAP_UTILIZATION_PCT},   {"Job busy", HOTLAP_PROCESS_UTILIZATION_PCT},
        {"SMs", HOTLAP_SM_ACTIVE_PCT},      {"Tensor", HOTLAP_TENSOR_ACTIVE_PCT},
        {"Energy", HOTLAP_ENERGY_J},        {"Power", HOTLAP_POWER_W},
    };
    const hl_metered *gpus = telemetry->gpus.items;
    size_t shown = HL_MIN(telemetry->gpus.count, MOST_GPU_ROWS), column_count = 0;
    const char *titles[HL_COUNT(columns) + 2] = {"GPU"};
    hl_table table = {.titles = titles};
    hl_buffer names[MOST_GPU_ROWS] = {{0}};
    for (size_t row = 0; row < shown; row++) {
        add_place(&names[row], telemetry, &gpus[row]);
        hl_buffer_printf(&names[row], " %s", gpus[row].meter.name);
        hl_table_add(page, &table, hl_buffer_string(&names[row]), names[row].size);
    }
    /* A column that no GPU can fill is left out. */
    for (size_t at = 0; at < HL_COUNT(columns); at++) {
        bool is_filled = false;
        for (size_t row = 0; row < table.rows.count; row++) {
            table.rows.items[row].cells[column_count] =
                figure_cell(&gpus[row].meter, columns[at].figure);
            is_filled |= has_figure(&gpus[row].meter, columns[at].figure);
        }
        if (is_filled)
            titles[++column_count] = columns[at].title;
    }
    if (column_count) {
        hl_buffer_text(page->out, "\n");
        hl_page_table(page, &table);
        if (shown < telemetry->gpus.count)
            hl_page_paragraph(page, HL_INK_DIM, "", "... and %zu more GPUs",
                              telemetry->gpus.count - shown);
    }
    HL_VECTOR_FREE(table.rows);
    for (size_t row = 0; row < shown; row++) {
        if (column_count)
            add_gpu_notes(page, telemetry, &gpus[row]);
        hl_buffer_free(&names[row]);
    }
}
