/* Which device figures are missing, and why. */
#include "analyze/report.h"

bool hl_explain_devices(hl_report *report)
{
    static const char no_launch[] = "no device activity has a recorded launch";
    static const char no_device[] = "no device activity was recorded";
    static const char *const delays[] = {"mean", "p50", "p99", "max"};
    bool is_trace = report->profile->scope == HL_SCOPE_TRACE;
    bool is_whole = !report->ops.count || report->has_device ||
                    (hl_add_gap(report, no_device, "ops.device_total_ns") &&
                     hl_add_gap(report, no_device, "ops.self_device_ns"));
    for (size_t at = 0;
         report->has_device && !report->launch_delays.samples && at < HL_COUNT(delays); at++)
        is_whole =
            is_whole && hl_add_gap(report, no_launch, "device.launch_delay_%s_ns", delays[at]);
    return is_whole && hl_add_gap(report, is_trace ? "a trace does not have it" : no_device,
                                  "memory.peak_driver_bytes");
}
