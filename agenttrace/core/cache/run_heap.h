/* A min-heap of runs that can also remove or re-key any run in it. Equal keys go least recently
 * used first. A run's place is kept in an int32_t of its policy state, at `slot_offset`. */
#ifndef AGENTTRACE_RUN_HEAP_H
#define AGENTTRACE_RUN_HEAP_H

#include "cache/cache.h"

typedef struct {
    double key; /* never NaN */
    int64_t last_use_order;
    Run *run;
} HeapEntry;

struct RunHeap {
    Call *call;
    size_t slot_offset;
    HeapEntry *entries;
    int32_t count, room;
};

static inline RunHeap run_heap_create(Call *call, size_t slot_offset) {
    return (RunHeap){.call = call, .slot_offset = slot_offset};
}

void run_heap_push(RunHeap *heap, Run *run, double key);
void run_heap_update(RunHeap *heap, Run *run, double key);
void run_heap_remove(RunHeap *heap, Run *run);

static inline Run *run_heap_top(const RunHeap *heap) { return heap->entries[0].run; }

/* The on_unevictable of a policy whose own state starts with its RunHeap. */
void run_heap_on_unevictable(void *self, Run *run);

#endif
