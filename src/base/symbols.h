/* Finds functions in libraries that hotlap is not linked to. */
#ifndef HL_BASE_SYMBOLS_H
#define HL_BASE_SYMBOLS_H

#include "base/file.h"

typedef void hl_entry_point(void);

typedef struct hl_symbol {
    const char *name;
    size_t offset; /* of the function pointer to fill, within the caller's struct */
    bool optional; /* left NULL when missing */
} hl_symbol;

/* The handle of a library that the process has already loaded, or NULL. Loads nothing. */
void *hl_loaded_library(const char *soname);

/* Whether a library is loaded whose file name starts like this, or whose path has this in it. If
 * so, and unless `path` is NULL, it is set to the first one's. */
bool hl_find_loaded(const char *start, hl_path *path);
bool hl_find_loaded_by_path(const char *part, hl_path *path);

/* Fills `functions` from the table. The error names the first required symbol that is missing. */
hotlap_status hl_find_symbols(void *library, const char *library_name, const hl_symbol *symbols,
                              size_t count, void *functions);

/* A C++ symbol as its source spells it, for the caller to free. NULL for any other name, and where
 * there is no C++ library to load. */
char *hl_demangle(const char *symbol);

#endif
