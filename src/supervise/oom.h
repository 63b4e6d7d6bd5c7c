/* The kernel's count of processes that it killed for memory. */
#ifndef HL_SUPERVISE_OOM_H
#define HL_SUPERVISE_OOM_H

#include "base/common.h"

typedef struct hl_oom_kills {
    uint64_t count;
    bool is_of_cgroup; /* the job's, rather than the whole machine */
} hl_oom_kills;

hl_oom_kills hl_count_oom_kills(void);

#endif
