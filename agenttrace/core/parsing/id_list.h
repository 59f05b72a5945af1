/* Parses a JSON list of block ids into runs of consecutive ids. */
#ifndef AGENTTRACE_ID_LIST_H
#define AGENTTRACE_ID_LIST_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t first; /* negative ids wrap, so signed and unsigned hashes both fit */
    uint64_t length;
} IdRun;

typedef struct {
    int64_t kept;  /* leading ids spelt exactly as in the previous list; these are not in `runs` */
    int64_t total; /* all ids */
    IdRun *runs;   /* from malloc; the caller frees it, whatever the status */
    size_t run_count;
} IdList;

typedef enum { ID_LIST_OK, ID_LIST_MALFORMED, ID_LIST_NO_MEMORY } IdListStatus;

/* `previous` is empty or a list that parsed. An agent's prompt mostly repeats the one before, so
 * the shared bytes are compared and counted, not parsed. */
IdListStatus id_list_parse(IdList *list, const char *text, size_t length, const char *previous,
                           size_t previous_length);

#endif
