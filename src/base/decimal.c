#include "base/decimal.h"

enum {
    MOST_EXPONENT = 1 << 28 /* more than any text has digits */
};

static const char *skip_digits(const char *at, const char *end)
{
    while (at < end && *at >= '0' && *at <= '9')
        at++;
    return at;
}

static const char *skip_sign(const char *at, const char *end)
{
    return at < end && (*at == '-' || *at == '+') ? at + 1 : at;
}

static bool parse_exponent(const char *at, const char *end, int64_t *exponent)
{
    *exponent = 0;
    if (at == end)
        return true;
    const char *digits = skip_sign(at + 1, end);
    if ((*at != 'e' && *at != 'E') || digits == end || skip_digits(digits, end) != end)
        return false;
    for (; digits < end && *exponent < MOST_EXPONENT; digits++)
        *exponent = *exponent * 10 + (*digits - '0');
    if (at[1] == '-')
        *exponent = -*exponent;
    return true;
}

static bool append_digit(int64_t *value, int digit)
{
    return !__builtin_mul_overflow(*value, 10, value) &&
           !__builtin_add_overflow(*value, digit, value);
}

bool hl_parse_decimal(const char *text, size_t length, int scale, int64_t *out)
{
    const char *end = text + length, *first = skip_sign(text, end);
    const char *point = skip_digits(first, end);
    bool has_point = point < end && *point == '.';
    const char *last = has_point ? skip_digits(point + 1, end) : point;
    int64_t exponent, value = 0;
    if (last - first == has_point || !parse_exponent(last, end, &exponent))
        return false;

    /* How many digits the result has, leading zeros included. The one after them rounds. */
    int64_t wanted = point - first + exponent + scale;
    for (const char *digit = first; digit < last && wanted >= 0; digit++) {
        if (digit == point)
            continue;
        if (wanted-- ? !append_digit(&value, *digit - '0')
                     : __builtin_add_overflow(value, *digit >= '5', &value))
            return false;
    }
    for (; wanted > 0 && value; wanted--)
        if (!append_digit(&value, 0))
            return false;
    *out = *text == '-' ? -value : value;
    return true;
}
