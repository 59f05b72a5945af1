/* Cuts the tool output in a line of a Claude Code transcript short, before the line is parsed.
 *
 * That output is most of a transcript's bytes and none of its facts. memchr finds a string's end
 * many times faster than a JSON parser checks its way there. */
#ifndef AGENTTRACE_TOOL_OUTPUT_H
#define AGENTTRACE_TOOL_OUTPUT_H

#include <stddef.h>

/* A shorter line is parsed as quickly as it is searched. */
enum { LONG_LINE_BYTES = 3000 };

/* Copies `line` to `out`, which has room for `length` bytes, keeping only the start of each long
 * string. Returns the copy's length, or 0 unless the line has a "tool_use_id" and no "input". */
size_t tool_output_shorten(const char *line, size_t length, char *out);

#endif
