#include "parsing/id_list.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static size_t common_bytes(const char *a, const char *b, size_t length) {
    enum { STRIDE = 256 };
    size_t same = 0;
    while (same + STRIDE <= length && memcmp(a + same, b + same, STRIDE) == 0) same += STRIDE;
    while (same < length && a[same] == b[same]) same++;
    return same;
}

static int64_t count_commas(const char *text, size_t length) {
    int64_t commas = 0;
    size_t at = 0;
    /* A one-byte counter lets the compiler test a whole vector of bytes at a time. */
    for (; at + 128 <= length; at += 128) {
        uint8_t here = 0;
        for (size_t i = 0; i < 128; i++) here = (uint8_t)(here + (text[at + i] == ','));
        commas += here;
    }
    for (; at < length; at++) commas += text[at] == ',';
    return commas;
}

static const char *skip_space(const char *at, const char *end) {
    while (at < end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) at++;
    return at;
}

/* Returns the position after the id, or NULL. The id may be in quotes. */
static const char *parse_id(const char *at, const char *end, uint64_t *id) {
    bool quoted = at < end && *at == '"';
    at += quoted;
    bool negative = at < end && *at == '-';
    at += negative;
    const char *digits = at;
    uint64_t value = 0;
    for (; at < end && *at >= '0' && *at <= '9'; at++) {
        uint64_t digit = (uint64_t)(*at - '0');
        if (at - digits >= 19 && value > (UINT64_MAX - digit) / 10) return NULL;
        value = value * 10 + digit;
    }
    /* Data frames write whole numbers as "12.0". Beyond 15 digits, a float may have lost some. */
    if (at > digits && at - digits <= 15 && end - at >= 2 && at[0] == '.' && at[1] == '0') at += 2;
    if (at == digits || (quoted && (at == end || *at != '"'))) return NULL;
    if (negative && value > (uint64_t)1 << 63) return NULL;
    *id = negative ? 0 - value : value;
    return at + quoted;
}

static bool append(IdList *list, size_t *room, uint64_t id) {
    list->total++;
    IdRun *last = list->run_count ? &list->runs[list->run_count - 1] : NULL;
    if (last && last->first + last->length == id) {
        last->length++;
        return true;
    }
    if (list->run_count == *room) {
        *room = *room ? 2 * *room : 16;
        IdRun *grown = realloc(list->runs, *room * sizeof(IdRun));
        if (!grown) return false;
        list->runs = grown;
    }
    list->runs[list->run_count++] = (IdRun){id, 1};
    return true;
}

IdListStatus id_list_parse(IdList *list, const char *text, size_t length, const char *previous,
                           size_t previous_length) {
    *list = (IdList){0};
    if (length < 2 || text[0] != '[' || text[length - 1] != ']') return ID_LIST_MALFORMED;
    const char *end = text + length - 1;

    size_t same = common_bytes(text, previous, length < previous_length ? length : previous_length);
    while (same > 0 && text[same - 1] != ',') same--;
    list->kept = list->total = count_commas(text, same);

    const char *at = skip_space(text + (same ? same : 1), end);
    if (at == end) return same ? ID_LIST_MALFORMED : ID_LIST_OK;
    for (size_t room = 0;;) {
        uint64_t id;
        at = parse_id(at, end, &id);
        if (!at) return ID_LIST_MALFORMED;
        if (!append(list, &room, id)) return ID_LIST_NO_MEMORY;
        at = skip_space(at, end);
        if (at == end) return ID_LIST_OK;
        if (*at != ',') return ID_LIST_MALFORMED;
        at = skip_space(at + 1, end);
    }
}
