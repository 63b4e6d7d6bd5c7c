/* Kernel names run to thousands of characters, most of them the same from one kernel to the next.
 */
#ifndef HL_RENDER_KERNEL_NAME_H
#define HL_RENDER_KERNEL_NAME_H

#include "base/buffer.h"

/* Adds the function's own name, and in angle brackets the words among its template arguments that
 * say what it does. If that would take more than `width` columns, the function's name gives way. */
void hl_add_kernel_name(hl_buffer *out, const char *name, size_t length, size_t width);

#endif
