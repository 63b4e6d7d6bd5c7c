/* What to keep, for the formats whose size is bounded. */
#ifndef HL_RENDER_HEAVIEST_H
#define HL_RENDER_HEAVIEST_H

#include "analyze/report.h"

/* Both keep the `most` rows of a tree that took longest, and so every kept row's parent too. They
 * give each row's place among those kept, from 1, or else 0. Free it; NULL when out of memory. */
size_t *hl_heaviest_calls(const hl_report *report, size_t most);
size_t *hl_heaviest_layers(const hl_report *report, size_t most);

/* The first ranks, but the last of `shown` makes way for a straggler that would be left out. */
const hl_rank *hl_shown_rank(const hl_report *report, size_t row, size_t shown);

/* How many bytes of the text to keep, up to `most`, so that no character is cut in two. */
size_t hl_whole_characters(const char *text, size_t length, size_t most);

#endif
