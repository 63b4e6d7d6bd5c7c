/* A profile worked up into what every format shows. It borrows from the profile. */
#ifndef HL_ANALYZE_REPORT_H
#define HL_ANALYZE_REPORT_H

#include "read/profile.h"

typedef enum hl_sort_key {
    HL_SORT_DEFAULT,
    HL_SORT_CPU_TOTAL,
    HL_SORT_SELF_CPU,
    HL_SORT_DEVICE_TOTAL,
    HL_SORT_SELF_DEVICE,
    HL_SORT_COUNT
} hl_sort_key;

/* By PyTorch's names. The error lists the valid ones. */
hotlap_status hl_parse_sort_key(const char *name, hl_sort_key *key);

/* A name as it was recorded: any bytes. */
typedef struct hl_label {
    const char *text;
    size_t length;
    const char *kind; /* "op", "zone" or "runtime" */
} hl_label;

typedef struct hl_op {
    hl_label name;
    uint64_t count, cpu_total_ns, self_cpu_ns;
    hl_spread spread;
    bool has_device_times;
    uint64_t device_total_ns, self_device_ns;
} hl_op;

typedef struct hl_kernel {
    hl_label name;
    uint64_t count, total_ns;
} hl_kernel;

/* Summed over devices. docs/traces.md defines each figure. */
typedef struct hl_device_summary {
    uint64_t kernel_count, kernel_ns, memcpy_count, memcpy_ns, memset_count, memset_ns;
    uint64_t span_ns, busy_ns, idle_ns, compute_ns, comm_ns, comm_overlap_ns;
    uint64_t idle_host_ns, idle_queued_ns, idle_unknown_ns;
    uint64_t launch_delay_count, launch_delay_mean_ns;
} hl_device_summary;

typedef struct hl_memory_peak {
    int32_t device; /* negative for the host */
    uint64_t bytes;
} hl_memory_peak;

typedef struct hl_rank {
    const hl_process *process;
    hl_device_summary device;
} hl_rank;

/* One call path. In a list, each comes after its parent and before that parent's smaller children.
 */
typedef struct hl_call {
    hl_label name;
    bool is_zone;
    uint32_t depth;
    size_t parent; /* an index, when depth is not 0 */
    uint64_t count, cpu_total_ns, self_cpu_ns;
} hl_call;

/* A figure that is not known is NaN. */
typedef struct hl_counter {
    hl_label name;
    uint64_t count;
    double last, min, max, mean;
} hl_counter;

typedef struct hl_lost {
    const char *key;
    const char *meaning;
    uint64_t count;
} hl_lost;

typedef struct hl_gap {
    char *path; /* dotted, into the JSON report */
    const char *reason;
} hl_gap;

typedef struct hl_report {
    const hl_profile *profile;

    HL_VECTOR(hl_op) ops;                 /* all of them, sorted */
    uint64_t self_cpu_ns, self_device_ns; /* their sums */
    HL_VECTOR(hl_call) calls;
    HL_VECTOR(hl_counter) counters;

    bool has_device; /* something was there to see device activity, whether or not it saw any */
    hl_device_summary device;
    hl_spread launch_delays;
    HL_VECTOR(hl_kernel) kernels; /* largest total first */
    hl_allocator_peaks allocator;
    HL_VECTOR(hl_memory_peak) allocator_peaks; /* by device, the host first */
    HL_VECTOR(hl_rank) ranks;

    HL_VECTOR(const hl_process *) processes; /* oldest first on each host */
    uint64_t process_count;                  /* folded ones too */
    const hl_process *busiest;               /* NULL if no span was recorded */
    uint64_t explained_ns;
    uint64_t peak_rss_bytes; /* of the largest process; zero if unknown */
    const hl_steps *steps;   /* NULL without any */

    /* What the timeline leaves out, from the start of the run. The end is zero if it is whole. */
    uint64_t timeline_gap_start_ns, timeline_gap_end_ns;
    bool ops_are_off;

    HL_VECTOR(hl_lost) lost;
    HL_VECTOR(hl_gap) unavailable;
    hl_strings warnings;
} hl_report;

hotlap_status hl_report_build(hl_report *report, const hl_profile *profile, hl_sort_key sort);
void hl_report_free(hl_report *report);

/* Whether the job ended without the chance to close its spans. */
bool hl_was_killed(const hl_profile *profile);

/* As one sentence: type, message and line. */
void hl_describe_exception(hl_buffer *out, const hl_exception *exception);

/* ---- The parts of hl_report_build(). Each is false when out of memory. ---- */

hl_label hl_label_of(const hl_name_block *name);
bool hl_tabulate_ops(hl_report *report, hl_sort_key sort);
bool hl_tabulate_calls(hl_report *report);
bool hl_tabulate_devices(hl_report *report);
bool hl_tabulate_ranks(hl_report *report);
bool hl_warn_of_traces(hl_report *report);
bool hl_explain_gaps(hl_report *report);

/* Frees the text. */
bool hl_add_warning(hl_report *report, hl_buffer *text);

#endif
