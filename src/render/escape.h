/* Users' text can hold any bytes, and must stay text wherever it is shown. In every form, a byte
 * that is not part of valid UTF-8 becomes the four characters \xNN, so distinct names stay so. */
#ifndef HL_RENDER_ESCAPE_H
#define HL_RENDER_ESCAPE_H

#include "base/utf8.h"

/* On one line, with anything that could steer a terminal written as an escape. */
void hl_add_printable(hl_buffer *out, const char *text, size_t length);

/* With its quotes. */
void hl_add_json_string(hl_buffer *out, const char *text, size_t length);

/* Quoted where needed. What a spreadsheet would run as a formula gets a leading apostrophe. */
void hl_add_csv_field(hl_buffer *out, const char *text, size_t length);

/* As a shell would need it typed, and printable. */
void hl_add_shell_word(hl_buffer *out, const char *word);

#endif
