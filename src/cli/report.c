/* hotlap report */
#include "cli/options.h"
#include "cli/progress.h"
#include "read/directory.h"
#include "render/render.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    EXIT_BAD_INPUT = 2
};

typedef struct report_settings {
    hl_style style;
    const char *format, *output;
    uint64_t duration_ns;
    bool is_steady;
} report_settings;

static const hl_option options[] = {
    {"format", 0, "FORMAT", hl_parse_text, offsetof(report_settings, format),
     "text, json or csv; by default as FILE ends, else text"},
    {"output", 'o', "FILE", hl_parse_text, offsetof(report_settings, output),
     "write here instead of to stdout"},
    {"sort", 0, "KEY", hl_parse_sort, offsetof(report_settings, style.sort),
     "order the table, by cpu_time_total for one"},
    {"top", 0, "N", hl_parse_top, offsetof(report_settings, style.top), "show N rows; 0 for all"},
    {"steady", 0, NULL, hl_parse_switch, offsetof(report_settings, is_steady),
     "leave out start-up and warm-up"},
    {"duration", 0, "SECONDS", hl_parse_duration, offsetof(report_settings, duration_ns),
     "cover only the next seconds of a running job"},
    {0},
};

/* An earlier report can be made again from its recording. Any other file might not be. */
static hotlap_status check_replaceable(const char *path)
{
    struct stat info;
    char start[4096];
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode) || !info.st_size ||
        (hl_read_text(path, start, sizeof start) > 0 && hl_looks_like_report(start)))
        return HOTLAP_OK;
    return HL_FAIL(HOTLAP_ERR_IO,
                   "%s exists and is not a hotlap report, so it is left alone. Choose another "
                   "name, or remove it",
                   path);
}

static bool write_all(int fd, const hl_buffer *text)
{
    for (size_t done = 0; done < text->size;) {
        ssize_t length = TEMP_FAILURE_RETRY(write(fd, text->bytes + done, text->size - done));
        if (length < 0)
            return false;
        done += (size_t)length;
    }
    return true;
}

static hotlap_status deliver(const char *path, const hl_buffer *text)
{
    signal(SIGXFSZ, SIG_IGN);
    int fd = path ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666) : STDOUT_FILENO;
    if (fd >= 0 && write_all(fd, text) && close(fd) == 0)
        return HOTLAP_OK;
    return HL_FAIL_ERRNO("cannot write the report to %s", path ? path : "stdout");
}

static hotlap_status load(hl_profile *profile, const report_settings *settings, char **operands)
{
    hl_path newest;
    const char *newest_only[] = {newest.text, NULL}, *const *paths = (const char *const *)operands;
    if (!paths[0]) {
        HL_TRY(hl_newest_recording(hl_runs_directory(), &newest));
        paths = newest_only;
    }
    size_t count = 0;
    while (paths[count])
        count++;
    if (settings->is_steady && settings->duration_ns)
        return HL_FAIL(HOTLAP_ERR_ARGUMENT,
                       "--steady and --duration each choose a part of the run. Give one of them");
    if (settings->is_steady)
        return hl_load_steady(profile, paths, count);
    return settings->duration_ns ? hl_load_interval(profile, paths, count, settings->duration_ns)
                                 : hl_load_showing_progress(profile, paths, count, false);
}

static hotlap_status report(report_settings *settings, char **operands)
{
    if (settings->output && strcmp(settings->output, "-") == 0)
        settings->output = NULL;
    if (settings->format)
        HL_TRY(hl_parse_format(settings->format, &settings->style.format));
    else if (settings->output)
        settings->style.format = hl_format_for_file(settings->output);
    if (settings->output)
        HL_TRY(check_replaceable(settings->output));
    hl_style_for_output(&settings->style, settings->output ? -1 : STDOUT_FILENO);

    hl_profile profile;
    hl_buffer text = {0};
    HL_TRY(load(&profile, settings, operands));
    hotlap_status status = hl_render(&profile, &settings->style, &text);
    hl_profile_free(&profile);
    if (status == HOTLAP_OK)
        status = deliver(settings->output, &text);
    hl_buffer_free(&text);
    return status;
}

static int report_command(char **argv)
{
    report_settings settings = {0};
    char **operands = hl_parse_options(&hl_report_command, argv, &settings);
    if (report(&settings, operands) == HOTLAP_OK)
        return 0;
    hl_say("%s", hl_error());
    return EXIT_BAD_INPUT;
}

const hl_command hl_report_command = {
    .name = "report",
    .operands = "[PATH...]",
    .summary = "Report on recordings or PyTorch traces; by default the newest recording.",
    .options = options,
    .usage_exit_status = EXIT_BAD_INPUT,
    .run = report_command,
};
