/* Kernel names run to thousands of characters, most of them the same from one kernel to the next.
 */
#ifndef HL_RENDER_KERNEL_NAME_H
#define HL_RENDER_KERNEL_NAME_H

#include "analyze/report.h"

/* Adds the function's own name, and in angle brackets the words among its template arguments that
 * say what it does. If that would take more than `width` columns, the function's name gives way. */
void hl_add_kernel_name(hl_buffer *out, const char *name, size_t length, size_t width);

/* The same for one row of a table. If other rows would look alike, square brackets follow with the
 * words at which its full name parts from theirs, such as a tile size. */
void hl_add_distinct_kernel_name(hl_buffer *out, const hl_kernel *kernels, size_t count,
                                 size_t which, size_t width);

#endif
