#ifndef HL_CLI_EXPORT_H
#define HL_CLI_EXPORT_H

#include "cli/options.h"

extern const hl_command hl_export_command;

#endif
