/* Decimal text to integers, exactly. A double has too few digits for a date in nanoseconds. */
#ifndef HL_BASE_DECIMAL_H
#define HL_BASE_DECIMAL_H

#include "base/common.h"

/* The number times 10 to the power `scale`, with a half rounded away from zero. The text may have
 * a sign, a fraction and an exponent. False if it is no number, or if the result does not fit. */
bool hl_parse_decimal(const char *text, size_t length, int scale, int64_t *out);

#endif
