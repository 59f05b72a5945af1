/* A min-heap of items by key, then order: the agenda of events, and queues of waiting requests. */
#ifndef AGENTTRACE_CLUSTER_HEAP_H
#define AGENTTRACE_CLUSTER_HEAP_H

#include "binding/call.h"

typedef struct {
    double key;
    uint64_t order;
    void *item;
} Entry;

/* Zeroed, it is empty. */
typedef struct {
    Entry *entries; /* the least is the first */
    int32_t count, room;
} Heap;

static inline bool entry_precedes(const Entry *a, const Entry *b) {
    return (a->key < b->key) | ((a->key == b->key) & (a->order < b->order));
}

void heap_push(Call *call, Heap *heap, Entry entry);
Entry heap_pop(Heap *heap);

#endif
