/* Several launchers that add to one recording, of which the last to finish prints the report. */
#ifndef HL_SUPERVISE_JOIN_H
#define HL_SUPERVISE_JOIN_H

#include "base/file.h"

/* This launcher's share of a host's timeline. */
uint64_t hl_joined_timeline_bytes(uint64_t bytes);

/* Call it once this launcher's run file has its end. True for one launcher at most. */
bool hl_is_last_to_finish(const char *directory, uint64_t run_id);

#endif
