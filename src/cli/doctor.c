/* hotlap doctor: samples this machine for a moment, and shows what answered and what did not. */
#include "cli/doctor.h"

#include "base/clock.h"
#include "render/render.h"
#include "render/telemetry.h"
#include "tally/meter.h"
#include "telemetry/sampler.h"
#include "telemetry/sysfs.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <sys/utsname.h>
#include <unistd.h>

#define DRIVER_PATIENCE_NS (15 * HL_NS_PER_S)
#define READING_PATIENCE_NS (3 * HL_NS_PER_S)
#define INTERVAL_NS (100 * HL_NS_PER_MS)

enum {
    EXIT_FAILED_CHECK = 1,
    EXIT_BAD_USAGE = 2
};

typedef struct doctor_settings {
    bool verifies, is_json;
} doctor_settings;

typedef struct examination {
    hl_watch watch;
    const hl_machine *machine; /* NULL if the drivers never finished starting */
    struct utsname system;
    hl_source_finding sources[HL_DOCTOR_SOURCES];
    bool verifies;
    hl_verification verification;
} examination;

static hotlap_status parse_format(const char *text, void *place)
{
    *(bool *)place = strcmp(text, "json") == 0;
    if (*(bool *)place || strcmp(text, "text") == 0)
        return HOTLAP_OK;
    return HL_FAIL(HOTLAP_ERR_ARGUMENT, "unknown format '%s'. The formats are text, json", text);
}

static const hl_option options[] = {
    {"verify", 0, NULL, hl_parse_switch, offsetof(doctor_settings, verifies),
     "run known loads on each device, and check the figures"},
    {"format", 0, "FORMAT", parse_format, offsetof(doctor_settings, is_json), "text or json"},
    {0},
};

/* ---- What can be measured ---- */

typedef struct ability {
    const char *key, *title;
    hl_metric metric;
    hotlap_figure figure;
} ability;

static const ability gpu_abilities[] = {
    {"memory", "Memory", HL_METRIC_MEMORY, HOTLAP_PEAK_MEMORY_BYTES},
    {"process_memory", "Process memory", HL_METRIC_PROCESS_MEMORY,
     HOTLAP_PROCESS_PEAK_MEMORY_BYTES},
    {"utilization", "Utilization", HL_METRIC_UTILIZATION, HOTLAP_UTILIZATION_PCT},
    {"sm_active", "SM activity", HL_METRIC_SM_ACTIVE, HOTLAP_SM_ACTIVE_PCT},
    {"sm_occupancy", "SM occupancy", HL_METRIC_SM_OCCUPANCY, HOTLAP_SM_OCCUPANCY_PCT},
    {"tensor_active", "Tensor activity", HL_METRIC_TENSOR_ACTIVE, HOTLAP_TENSOR_ACTIVE_PCT},
    {"dram_active", "DRAM activity", HL_METRIC_DRAM_ACTIVE, HOTLAP_DRAM_ACTIVE_PCT},
    {"power", "Power", HL_METRIC_POWER, HOTLAP_POWER_W},
    {"energy", "Energy", HL_METRIC_ENERGY, HOTLAP_ENERGY_J},
    {"temperature", "Temperature", HL_METRIC_TEMPERATURE, HOTLAP_PEAK_TEMPERATURE_C},
    {"sm_clock", "SM clock", HL_METRIC_SM_CLOCK, HOTLAP_SM_CLOCK_MHZ},
    {"memory_clock", "Memory clock", HL_METRIC_MEMORY_CLOCK, HOTLAP_MEMORY_CLOCK_MHZ},
    {"throttling", "Throttling", HL_METRIC_THROTTLED, HOTLAP_THROTTLED_PCT},
    {0},
};

static const ability host_abilities[] = {
    {"cpu_time", "CPU time", HL_METRIC_CPU_TIME, HOTLAP_HOST_CPU_NS},
    {"peak_rss", "Peak memory", HL_METRIC_PEAK_RSS, HOTLAP_HOST_PEAK_RSS_BYTES},
    {"memory_limit", "Memory limit", HL_METRIC_MEMORY, HOTLAP_HOST_MEMORY_LIMIT_BYTES},
    {"energy", "Energy", HL_METRIC_ENERGY, HOTLAP_HOST_ENERGY_J},
    {0},
};

typedef struct finding {
    const char *source; /* NULL if it cannot be measured */
    const char *note;   /* why not, or a caveat; NULL for none */
} finding;

static bool is_host(const hl_watched *watched)
{
    return watched->meter.flags & HL_METER_IS_HOST;
}

static const ability *abilities_of(const hl_watched *watched)
{
    return is_host(watched) ? host_abilities : gpu_abilities;
}

static finding assess(const hl_watched *watched, const ability *what)
{
    const hl_meter *meter = &watched->meter;
    const hl_gauge *gauge = &meter->gauges[what->metric];
    const hl_gauge *power = &meter->gauges[HL_METRIC_POWER];
    const hl_gauge *energy = &meter->gauges[HL_METRIC_ENERGY];
    if (gauge->count)
        return (finding){gauge->source,
                         what->metric == HL_METRIC_MEMORY && meter->flags & HL_METER_COUNTS_RESERVED
                             ? "includes what this older driver reserves for itself"
                             : NULL};
    if (what->metric == HL_METRIC_ENERGY && power->count)
        return (finding){power->source, "summed from readings of power"};
    if (what->metric == HL_METRIC_POWER && energy->count)
        return (finding){energy->source, "a mean, from the energy counter"};
    if (what->figure == HOTLAP_HOST_MEMORY_LIMIT_BYTES && meter->capacity_bytes)
        return (finding){"cgroup", NULL};
    /* This process holds no GPU memory, so a probe that merely finds none is working. */
    if (gauge->source[0] && what->metric == HL_METRIC_PROCESS_MEMORY)
        return (finding){gauge->source, hl_has_own_pid_namespace()
                                            ? "if the driver knows this container's process ids"
                                            : NULL};
    return (finding){NULL, hl_meter_figure(meter, what->figure).why};
}

/* The reasons that say how to get it in their own words need no more. */
static const char *advice_for(const char *reason)
{
    static const struct {
        const char *cause, *advice;
    } cures[] = {
        {"toolkit's stub", "Install NVIDIA's driver, and take the stubs off LD_LIBRARY_PATH."},
        {"kernel module is not loaded", "Load it with `sudo modprobe nvidia`, or reinstall it."},
        {"no driver", "If there is a GPU, install its driver. A container also needs to be given "
                      "the GPU, as with `docker run --gpus all`."},
        {"DCGM is not installed", "On a data-centre GPU from Volta to Ada, install NVIDIA's "
                                  "datacenter-gpu-manager and start nv-hostengine."},
        {"holds the GPU's counters", "Stop the other profiler."},
        {"is visible", "Unset that variable, or name a GPU in it."},
        {"hangs", "Look for Xid in dmesg; the GPU may need a reset."},
        {"not finished starting", "If nvidia-smi is slow too, start nvidia-persistenced."},
    };
    for (size_t at = 0; reason && at < HL_COUNT(cures); at++)
        if (strstr(reason, cures[at].cause))
            return cures[at].advice;
    return NULL;
}

static hotlap_status examine(examination *exam)
{
    hl_sampler *sampler = hl_sampler_new(true);
    if (!sampler)
        return HL_FAIL_MEMORY();
    uname(&exam->system);
    exam->watch = (hl_watch){.choice.wants_all = true,
                             .metrics = HL_ALL_METRICS,
                             .interval_ns = INTERVAL_NS,
                             .busy_share = 1};
    hl_gpu_choice_read_environment(&exam->watch.choice);
    hl_watch_open(sampler, &exam->watch);
    exam->machine = hl_sampler_await_drivers(sampler, DRIVER_PATIENCE_NS);
    hl_watch_await_activity(sampler, &exam->watch, READING_PATIENCE_NS);
    hl_watch_read_now(sampler, &exam->watch, UINT64_MAX, READING_PATIENCE_NS);
    hl_watch_close(sampler, &exam->watch);
    hl_sampler_rest(sampler, READING_PATIENCE_NS);
    hl_find_sources(exam->sources);
    if (exam->verifies) {
        hl_verify_sources(&exam->verification, exam->sources);
        hl_verify(&exam->verification);
    }
    return exam->verification.is_incomplete ? HL_FAIL_MEMORY() : HOTLAP_OK;
}

static size_t count_checks(const examination *exam, hl_verdict verdict)
{
    size_t count = 0;
    HL_EACH (check, exam->verification.checks)
        count += check->verdict == verdict;
    return count;
}

static const char *nvidia_version(const examination *exam)
{
    return exam->machine && exam->machine->nvidia_version[0] ? exam->machine->nvidia_version : NULL;
}

/* Why some of a vendor's GPUs are missing, or for HL_VENDOR_NONE why all are. NULL if none is. */
static const char *problem(const examination *exam, hl_vendor vendor)
{
    const char *no_gpu = exam->watch.no_gpu.text;
    if (vendor == HL_VENDOR_NONE)
        return no_gpu[0] ? no_gpu : NULL;
    if (!exam->machine || (vendor == HL_VENDOR_NVIDIA && !exam->machine->has_nvidia_driver))
        return NULL;
    const char *trouble = exam->machine->troubles[vendor].text;
    return strstr(no_gpu, trouble) ? NULL : trouble;
}

/* ---- JSON ---- */

static void add_device_json(hl_json *json, const char *key, const hl_watched *watched)
{
    hl_json_open(json, key, '{');
    hl_json_string(json, "name", watched->meter.name);
    if (!is_host(watched)) {
        hl_json_string(json, "uuid", watched->meter.uuid);
        hl_json_integer_or_null(json, "index", (uint64_t)watched->meter.index,
                                watched->meter.index >= 0);
    }
    hl_json_integer_or_null(json, is_host(watched) ? "memory_limit_bytes" : "total_memory_bytes",
                            watched->meter.capacity_bytes, watched->meter.capacity_bytes);
    hl_json_open(json, "metrics", '{');
    for (const ability *what = abilities_of(watched); what->key; what++) {
        finding found = assess(watched, what);
        hl_json_open(json, what->key, '{');
        hl_json_literal(json, "available", found.source ? "true" : "false");
        hl_json_string(json, "source", found.source);
        hl_json_string(json, "note", found.note);
        hl_json_string(json, "advice", advice_for(found.note));
        hl_json_close(json, '}');
    }
    hl_json_close(json, '}');
    hl_json_close(json, '}');
}

static void add_sources_json(hl_json *json, const examination *exam)
{
    hl_json_open(json, "sources", '{');
    for (size_t at = 0; at < HL_DOCTOR_SOURCES; at++) {
        hl_json_open(json, exam->sources[at].key, '{');
        hl_json_literal(json, "available", exam->sources[at].is_available ? "true" : "false");
        hl_json_string(json, "note", exam->sources[at].note);
        hl_json_close(json, '}');
    }
    hl_json_close(json, '}');
}

static void add_checks_json(hl_json *json, const examination *exam)
{
    static const char *const verdicts[] = {"passed", "failed", "skipped"};
    hl_json_literal(json, "verified",
                    !exam->verifies                 ? "null"
                    : count_checks(exam, HL_FAILED) ? "false"
                                                    : "true");
    hl_json_open(json, "checks", '[');
    HL_EACH (check, exam->verification.checks) {
        hl_json_open(json, NULL, '{');
        hl_json_integer_or_null(json, "index", (uint64_t)check->device_index,
                                check->device_index >= 0);
        hl_json_string(json, "name", check->name);
        hl_json_string(json, "verdict", verdicts[check->verdict]);
        hl_json_number(json, "measured", check->measured);
        hl_json_number(json, "least", check->least);
        hl_json_number(json, "most", check->most);
        hl_json_string(json, "unit", check->unit);
        hl_json_string(json, "note", check->note[0] ? check->note : NULL);
        hl_json_close(json, '}');
    }
    hl_json_close(json, ']');
}

static void write_json(const examination *exam, hl_buffer *out)
{
    hl_json json = {.out = out};
    hl_json_open(&json, NULL, '{');
    hl_json_integer(&json, "schema", 1);
    hl_json_string(&json, "version", HOTLAP_VERSION);
    hl_json_string(&json, "kernel", exam->system.release);
    hl_json_string(&json, "architecture", exam->system.machine);
    hl_json_string(&json, "nvidia_driver", nvidia_version(exam));
    hl_json_integer_or_null(&json, "cuda_version", (uint64_t)exam->verification.cuda_version,
                            exam->verification.cuda_version > 0);
    hl_json_open(&json, "gpus", '[');
    HL_EACH (watched, exam->watch.watched)
        if (!is_host(watched) && !watched->is_spare)
            add_device_json(&json, NULL, watched);
    hl_json_close(&json, ']');
    hl_json_open(&json, "problems", '[');
    for (hl_vendor vendor = 0; vendor <= HL_VENDOR_NONE; vendor++) {
        if (!problem(exam, vendor))
            continue;
        hl_json_open(&json, NULL, '{');
        hl_json_string(&json, "message", problem(exam, vendor));
        hl_json_string(&json, "advice", advice_for(problem(exam, vendor)));
        hl_json_close(&json, '}');
    }
    hl_json_close(&json, ']');
    HL_EACH (watched, exam->watch.watched)
        if (is_host(watched))
            add_device_json(&json, "host", watched);
    add_sources_json(&json, exam);
    add_checks_json(&json, exam);
    hl_json_close(&json, '}');
}

/* ---- Text ---- */

static void add_trouble(const hl_page *page, const char *label, const char *reason)
{
    const char *advice = advice_for(reason);
    hl_page_paragraph(page, HL_INK_PLAIN, label, "%s%s%s", reason, advice ? ". " : "",
                      advice ? advice : "");
}

static void add_abilities(const hl_page *page, const hl_watched *watched)
{
    const char *previous = "";
    for (const ability *what = abilities_of(watched); what->key; what++) {
        finding found = assess(watched, what);
        char label[40];
        snprintf(label, sizeof label, "  %-17s%-5s", what->title, found.source ? "yes" : "no");
        if (found.source && what->metric == HL_METRIC_MEMORY && is_host(watched)) {
            hl_page_paragraph(page, HL_INK_PLAIN, label, "%s: %s", found.source,
                              hl_bytes_cell(watched->meter.capacity_bytes).text);
        } else if (found.source) {
            hl_page_paragraph(page, HL_INK_PLAIN, label, "%s%s%s", found.source,
                              found.note ? ": " : "", found.note ? found.note : "");
        } else if (strcmp(found.note, previous) == 0) {
            hl_page_paragraph(page, HL_INK_DIM, label, "likewise");
        } else {
            add_trouble(page, label, found.note);
        }
        previous = found.source ? "" : found.note;
    }
}

static void add_gpu(const hl_page *page, const hl_watched *watched)
{
    const hl_meter *meter = &watched->meter;
    hl_buffer_text(page->out, "\n");
    hl_page_paragraph(page, HL_INK_BOLD, "", "%s: %s%s%s", hl_gpu_label(meter).text, meter->name,
                      meter->capacity_bytes ? ", " : "",
                      meter->capacity_bytes ? hl_bytes_cell(meter->capacity_bytes).text : "");
    hl_page_paragraph(page, HL_INK_DIM, "  ", "%s", meter->uuid);
    if (meter->flags & HL_METER_INDEX_IS_GUESSED)
        hl_page_paragraph(page, HL_INK_DIM, "  ",
                          "The GPUs differ, so CUDA may number them otherwise, unless "
                          "CUDA_DEVICE_ORDER=PCI_BUS_ID.");
    add_abilities(page, watched);
}

static void add_sources(const hl_page *page, const examination *exam)
{
    hl_buffer_text(page->out, "\n");
    hl_page_paragraph(page, HL_INK_BOLD, "", "Device work");
    for (size_t at = 0; at < HL_DOCTOR_SOURCES; at++) {
        const hl_source_finding *source = &exam->sources[at];
        char label[40];
        snprintf(label, sizeof label, "  %-17s%-5s", source->title,
                 source->is_available ? "yes" : "no");
        hl_page_paragraph(page, HL_INK_PLAIN, label, "%s", source->note);
    }
}

static void add_checks(const hl_page *page, const examination *exam)
{
    static const char *const verdicts[] = {"ok", "FAILED", "skipped"};
    bool has_gpu = false;
    int index = -2, version = exam->verification.cuda_version;
    HL_EACH (check, exam->verification.checks) {
        if (check->device_index != index) {
            index = check->device_index;
            hl_buffer_text(page->out, "\n");
            if (index < 0)
                hl_page_paragraph(page, HL_INK_BOLD, "", "Checks");
            else
                hl_page_paragraph(page, HL_INK_BOLD, "", "Checks on cuda:%d, with CUDA %d.%d",
                                  index, version / 1000, version % 1000 / 10);
        }
        has_gpu |= index >= 0;
        char label[40];
        hl_ink ink = check->verdict == HL_FAILED ? HL_INK_ALERT : HL_INK_PLAIN;
        snprintf(label, sizeof label, "  %-17s%-9s", check->name, verdicts[check->verdict]);
        if (isnan(check->measured))
            hl_page_paragraph(page, ink, label, "%s", check->note);
        else
            hl_page_paragraph(page, ink, label, "%s%s%s, expected %s to %s",
                              hl_number_cell(check->measured).text, check->unit[0] ? " " : "",
                              check->unit, hl_number_cell(check->least).text,
                              hl_number_cell(check->most).text);
    }
    size_t failed = count_checks(exam, HL_FAILED);
    hl_buffer_text(page->out, "\n");
    hl_page_paragraph(page, failed ? HL_INK_ALERT : HL_INK_BOLD, "",
                      "%zu passed, %zu failed, %zu skipped.%s", count_checks(exam, HL_PASSED),
                      failed, count_checks(exam, HL_SKIPPED),
                      !has_gpu ? " No NVIDIA GPU was checked."
                      : failed ? " If nothing else was using the GPU, please paste "
                                 "all of this into a bug report."
                               : "");
}

static void write_text(const examination *exam, const hl_page *page)
{
    const char *version = nvidia_version(exam);
    hl_page_paragraph(page, HL_INK_BOLD, "", "hotlap " HOTLAP_VERSION " on Linux %s, %s%s%s",
                      exam->system.release, exam->system.machine, version ? ", NVIDIA driver " : "",
                      version ? version : "");
    bool has_gpu = false;
    HL_EACH (watched, exam->watch.watched) {
        if (is_host(watched) || watched->is_spare)
            continue;
        add_gpu(page, watched);
        has_gpu = true;
    }
    for (hl_vendor vendor = 0; vendor <= HL_VENDOR_NONE; vendor++) {
        const char *message = problem(exam, vendor);
        if (!message)
            continue;
        hl_buffer_text(page->out, "\n");
        hl_page_paragraph(page, HL_INK_BOLD, "", "%s",
                          has_gpu ? "Some GPUs cannot be measured" : "No GPU can be measured");
        add_trouble(page, "  ", message);
    }
    HL_EACH (watched, exam->watch.watched) {
        if (!is_host(watched))
            continue;
        hl_buffer_text(page->out, "\n");
        hl_page_paragraph(page, HL_INK_BOLD, "", "Host");
        add_abilities(page, watched);
    }
    add_sources(page, exam);
    if (exam->verifies)
        add_checks(page, exam);
}

/* ---- The command ---- */

static int diagnose(const doctor_settings *settings, int output_fd)
{
    static examination exam; /* what the sampler's threads use is never freed */
    exam.verifies = settings->verifies;
    hl_buffer text = {0};
    hotlap_status status = examine(&exam);
    hl_style style = {0};
    hl_style_for_output(&style, output_fd);
    if (status == HOTLAP_OK && settings->is_json)
        write_json(&exam, &text);
    else if (status == HOTLAP_OK)
        write_text(&exam, &(hl_page){&text, style.width, style.has_color});
    if (text.failed)
        status = HL_FAIL_MEMORY();
    else if (status == HOTLAP_OK && dprintf(output_fd, "%s", hl_buffer_string(&text)) < 0)
        status = HL_FAIL_ERRNO("cannot write to stdout");
    hl_buffer_free(&text);
    if (status != HOTLAP_OK) {
        hl_say("%s", hl_error());
        return EXIT_BAD_USAGE;
    }
    return count_checks(&exam, HL_FAILED) ? EXIT_FAILED_CHECK : 0;
}

static int doctor_command(char **argv)
{
    doctor_settings settings = {0};
    char **operands = hl_parse_options(&hl_doctor_command, argv, &settings);
    if (operands[0]) {
        hl_say("doctor takes only flags, and '%s' is not one", operands[0]);
        return EXIT_BAD_USAGE;
    }
    const char *load = getenv(HL_LOAD_VARIABLE);
    if (load)
        return hl_run_known_load(load);
    /* Whatever a driver prints goes to stderr. */
    int output_fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    int status = diagnose(&settings, output_fd);
    /* exit() would run the handlers of a driver that may be stuck. */
    fflush(NULL);
    _exit(status);
}

const hl_command hl_doctor_command = {
    .name = "doctor",
    .operands = "",
    .summary = "List what can be measured on this machine, and how to get the rest.",
    .options = options,
    .usage_exit_status = EXIT_BAD_USAGE,
    .run = doctor_command,
};
