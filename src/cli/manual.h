/* The man page's commands and options, which the build puts into hotlap.1.in. */
#ifndef HL_CLI_MANUAL_H
#define HL_CLI_MANUAL_H

#include "cli/options.h"

/* Copies stdin to stdout, filling in the lines that ask for it. False if it could not write. */
bool hl_fill_manual(const hl_command *const *commands, size_t count);

#endif
