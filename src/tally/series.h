/* Counters: named series of values that a process reports. */
#ifndef HL_TALLY_SERIES_H
#define HL_TALLY_SERIES_H

#include "tally/tally.h"

/* The counter of this name, added if need be. NULL when there is no room. */
hl_counter_block *hl_tally_counter(hl_tally *tally, const hl_name *name);

void hl_counter_add(hl_counter_block *counter, double value, uint64_t unix_ns);
void hl_counter_merge(hl_counter_block *sum, const hl_counter_block *other);

/* Takes away an earlier state. An extreme that it already held becomes NaN: what the later values
 * reached is then unknown. */
void hl_counter_subtract(hl_counter_block *later, const hl_counter_block *earlier);

#endif
