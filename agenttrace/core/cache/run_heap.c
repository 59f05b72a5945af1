#include "cache/run_heap.h"

static int32_t *slot_of(const RunHeap *heap, Run *run) {
    return (int32_t *)((char *)run->state + heap->slot_offset);
}

static bool goes_first(const HeapEntry *a, const HeapEntry *b) {
    return (a->key < b->key) | ((a->key == b->key) & (a->last_use_order < b->last_use_order));
}

static void place(const RunHeap *heap, int32_t slot, HeapEntry entry) {
    heap->entries[slot] = entry;
    *slot_of(heap, entry.run) = slot;
}

/* Fills the hole at `slot` with `entry`, moving it up or down to where it belongs. */
static inline void settle(const RunHeap *given, int32_t slot, HeapEntry entry) {
    /* A copy stays in registers, since no write to an entry can change it. */
    const RunHeap copy = *given, *heap = &copy;
    HeapEntry *entries = heap->entries;
    while (slot > 0 && goes_first(&entry, &entries[(slot - 1) / 2])) {
        place(heap, slot, entries[(slot - 1) / 2]);
        slot = (slot - 1) / 2;
    }
    while (slot < heap->count / 2) {
        int32_t child = 2 * slot + 1;
        if (child + 1 < heap->count) child += goes_first(&entries[child + 1], &entries[child]);
        if (!goes_first(&entries[child], &entry)) break;
        place(heap, slot, entries[child]);
        slot = child;
    }
    place(heap, slot, entry);
}

void run_heap_push(RunHeap *heap, Run *run, double key) {
    if (heap->count == heap->room) {
        heap->room = MAX(64, 2 * heap->room);
        heap->entries = call_grow(heap->call, heap->entries, heap->room, sizeof(HeapEntry));
    }
    int32_t slot = heap->count++;
    settle(heap, slot, (HeapEntry){key, run->last_use_order, run});
}

void run_heap_update(RunHeap *heap, Run *run, double key) {
    settle(heap, *slot_of(heap, run), (HeapEntry){key, run->last_use_order, run});
}

void run_heap_remove(RunHeap *heap, Run *run) {
    int32_t slot = *slot_of(heap, run);
    if (slot < --heap->count) settle(heap, slot, heap->entries[heap->count]);
}

void run_heap_on_unevictable(void *self, Run *run) { run_heap_remove(self, run); }
