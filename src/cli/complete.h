/* What hotlap.bash and hotlap.zsh ask, so that they hold no list of their own. */
#ifndef HL_CLI_COMPLETE_H
#define HL_CLI_COMPLETE_H

#include "cli/options.h"

/* `words` are those after "hotlap", up to the one being typed. The first line printed is one of:
 *
 *   words N         each further line is a candidate, a tab and its description
 *   files N
 *   directories N   for these three, the value starts N characters into the last word
 *   command N       another command starts at words[N]
 *
 * A shell keeps its script while the hotlap on its PATH changes, so add to this, and change none.
 */
void hl_complete(const hl_command *const *commands, size_t count, char **words);

#endif
