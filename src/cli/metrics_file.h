/* The file that `hotlap run --prometheus` keeps up to date. */
#ifndef HL_CLI_METRICS_FILE_H
#define HL_CLI_METRICS_FILE_H

#include "base/error.h"

/* With no path, every function does nothing. */
typedef struct hl_metrics_file {
    const char *path;
    uint64_t first_ns, next_ns;
    bool has_complained;
} hl_metrics_file;

/* Before the job starts. After that, a failure only prints one message. */
hotlap_status hl_metrics_file_check(const hl_metrics_file *file);

/* Rewrites the file if it is time to. */
void hl_metrics_file_tend(hl_metrics_file *file, const char *recording);
void hl_metrics_file_finish(hl_metrics_file *file, const char *recording);

#endif
