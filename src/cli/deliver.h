/* Writing a finished report out. */
#ifndef HL_CLI_DELIVER_H
#define HL_CLI_DELIVER_H

#include "base/file.h"

/* Fails for a file that holds something other than a report. */
hotlap_status hl_check_replaceable(const char *path);

/* To stdout if `path` is NULL. */
hotlap_status hl_deliver(const char *path, const hl_buffer *text);

/* In one step, so that a reader finds the old report or the new one. */
hotlap_status hl_deliver_whole(const char *path, const hl_buffer *text);

#endif
