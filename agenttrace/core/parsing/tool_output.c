#include "parsing/tool_output.h"

#include <stdbool.h>
#include <string.h>

enum { LONG_STRING_BYTES = 1024, KEPT_BYTES = 128 };

/* The quote that closes the string whose text begins at `text`, or NULL. */
static const char *closing_quote(const char *text, const char *end) {
    for (const char *at = text; (at = memchr(at, '"', (size_t)(end - at))); at++) {
        const char *escapes = at;
        while (escapes > text && escapes[-1] == '\\') escapes--;
        if ((at - escapes) % 2 == 0) return at;
    }
    return NULL;
}

/* Stops before any escape or multi-byte character, so that none is cut in two. */
static const char *end_of_kept(const char *text) {
    const char *at = text;
    while (at - text < KEPT_BYTES && *at != '\\' && !(*at & 0x80)) at++;
    return at;
}

static bool is_word(const char *text, const char *end, const char *word) {
    return (size_t)(end - text) == strlen(word) && memcmp(text, word, strlen(word)) == 0;
}

size_t tool_output_shorten(const char *line, size_t length, char *out) {
    const char *end = line + length, *uncopied = line, *at = line;
    size_t written = 0;
    bool has_result = false;
    while ((at = memchr(at, '"', (size_t)(end - at)))) {
        const char *text = at + 1, *quote = closing_quote(text, end);
        if (!quote || is_word(text, quote, "input")) return 0;
        has_result |= is_word(text, quote, "tool_use_id");
        if (quote - text > LONG_STRING_BYTES) {
            size_t bytes = (size_t)(end_of_kept(text) - uncopied);
            memcpy(out + written, uncopied, bytes);
            written += bytes;
            uncopied = quote;
        }
        at = quote + 1;
    }
    if (!has_result) return 0;
    memcpy(out + written, uncopied, (size_t)(end - uncopied));
    return written + (size_t)(end - uncopied);
}
