/* The ways to get a profile. Each leaves `profile` empty on failure. */
#ifndef HL_READ_LOAD_H
#define HL_READ_LOAD_H

#include "read/profile.h"

/* One profile of all that `paths` hold. */
hotlap_status hl_load(hl_profile *profile, const char *const *paths, size_t count);

/* Waits, and gives what running jobs did in the meantime. Returns early if they all end. */
hotlap_status hl_load_interval(hl_profile *profile, const char *const *paths, size_t count,
                               uint64_t duration_ns);

/* From a snapshot of the recorder in this process. Takes over both images. */
hotlap_status hl_load_images(hl_profile *profile, hl_buffer *totals, hl_buffer *baseline);

#endif
