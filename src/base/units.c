#include "base/units.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>

static hl_cell three_digits(double value, const char *unit)
{
    hl_cell cell;
    int decimals = value < 9.995 ? 2 : value < 99.95 ? 1 : 0;
    snprintf(cell.text, sizeof cell.text, "%.*f %s", decimals, value, unit);
    return cell;
}

hl_cell hl_duration_cell(uint64_t ns)
{
    static const struct {
        double ns;
        const char *name;
    } units[] = {{1e3, "us"}, {1e6, "ms"}, {1e9, "s"}, {60e9, "min"}, {3600e9, "h"}};
    hl_cell cell;
    if (ns < 1000) {
        snprintf(cell.text, sizeof cell.text, "%" PRIu64 " ns", ns);
        return cell;
    }
    size_t unit = 0;
    while (unit + 1 < HL_COUNT(units) &&
           (double)ns / units[unit].ns >= (units[unit].ns == 60e9 ? 120 : 999.5))
        unit++;
    return three_digits((double)ns / units[unit].ns, units[unit].name);
}

hl_cell hl_bytes_cell(uint64_t bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
    if (bytes < 1000) {
        hl_cell cell;
        snprintf(cell.text, sizeof cell.text, "%" PRIu64 " B", bytes);
        return cell;
    }
    double value = (double)bytes / 1024;
    size_t unit = 0;
    for (; unit + 1 < HL_COUNT(units) && value >= 999.5; unit++)
        value /= 1024;
    return three_digits(value, units[unit]);
}

hl_cell hl_count_cell(uint64_t count)
{
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    hl_cell cell = {{0}};
    for (int from = 0, to = 0; from < length; from++) {
        if (from && (length - from) % 3 == 0)
            cell.text[to++] = ',';
        cell.text[to++] = digits[from];
    }
    return cell;
}

hl_cell hl_share_cell(uint64_t part, uint64_t whole, int decimals)
{
    hl_cell cell = {"-"};
    if (whole)
        snprintf(cell.text, sizeof cell.text, "%.*f%%", decimals,
                 100 * (double)part / (double)whole);
    return cell;
}

hl_cell hl_number_cell(double value)
{
    hl_cell cell = {"-"};
    if (!isnan(value))
        snprintf(cell.text, sizeof cell.text,
                 fabs(value) >= 1e3 && fabs(value) < 1e9 ? "%.0f" : "%.4g", value);
    return cell;
}

hl_cell hl_signal_cell(int number)
{
    static const char *const names[] = {
        [SIGHUP] = "HUP",   [SIGINT] = "INT",   [SIGQUIT] = "QUIT", [SIGILL] = "ILL",
        [SIGTRAP] = "TRAP", [SIGABRT] = "ABRT", [SIGBUS] = "BUS",   [SIGFPE] = "FPE",
        [SIGKILL] = "KILL", [SIGUSR1] = "USR1", [SIGSEGV] = "SEGV", [SIGUSR2] = "USR2",
        [SIGPIPE] = "PIPE", [SIGALRM] = "ALRM", [SIGTERM] = "TERM", [SIGXCPU] = "XCPU",
        [SIGXFSZ] = "XFSZ", [SIGSYS] = "SYS",
    };
    hl_cell cell;
    if ((size_t)number < HL_COUNT(names) && names[number])
        snprintf(cell.text, sizeof cell.text, "SIG%s", names[number]);
    else
        snprintf(cell.text, sizeof cell.text, "signal %d", number);
    return cell;
}
