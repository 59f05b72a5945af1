/* A doubly linked ring whose links live inside the items. The list itself is the sentinel. */
#ifndef AGENTTRACE_LIST_H
#define AGENTTRACE_LIST_H

#include <stdbool.h>
#include <stddef.h>

typedef struct Link {
    struct Link *previous, *next;
} Link;

#define LIST_ITEM(link, type, member) ((type *)(void *)((char *)(link) - offsetof(type, member)))

static inline void list_init(Link *list) { list->previous = list->next = list; }
static inline bool list_is_empty(const Link *list) { return list->next == list; }

static inline void list_append(Link *list, Link *link) {
    *link = (Link){list->previous, list};
    list->previous->next = link;
    list->previous = link;
}

static inline void list_remove(Link *link) {
    link->previous->next = link->next;
    link->next->previous = link->previous;
}

#endif
