/* Reading the paths on a command line, with a progress bar if that takes long. */
#ifndef HL_CLI_PROGRESS_H
#define HL_CLI_PROGRESS_H

#include "read/load.h"

typedef struct hl_paths {
    const char *const *items;
    size_t count;
    hl_path newest;
    const char *newest_text;
} hl_paths;

/* The operands, or with none the newest recording. `paths` must not move afterwards. */
hotlap_status hl_paths_from(hl_paths *paths, char **operands);

/* The bar is on stderr, only if that is a terminal, and is gone afterwards. */
hotlap_status hl_load_showing_progress(hl_profile *profile, const char *const *paths, size_t count,
                                       bool is_for_export);

#endif
