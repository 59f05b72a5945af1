#include "cluster/heap.h"

static void rise(Heap *heap, int32_t hole, Entry entry) {
    for (; hole > 0 && entry_precedes(&entry, &heap->entries[(hole - 1) / 2]);
         hole = (hole - 1) / 2)
        heap->entries[hole] = heap->entries[(hole - 1) / 2];
    heap->entries[hole] = entry;
}

void heap_push(Call *call, Heap *heap, Entry entry) {
    if (heap->count == heap->room) {
        heap->room = MAX(16, 2 * heap->room);
        heap->entries = call_grow(call, heap->entries, heap->room, sizeof(Entry));
    }
    rise(heap, heap->count++, entry);
}

/* The last entry nearly always belongs at the bottom, so the hole sinks all the way first. */
Entry heap_pop(Heap *heap) {
    Entry *entries = heap->entries, least = entries[0];
    int32_t count = --heap->count, hole = 0;
    while (hole < count / 2) {
        int32_t child = 2 * hole + 1;
        if (child + 1 < count) child += entry_precedes(&entries[child + 1], &entries[child]);
        entries[hole] = entries[child];
        hole = child;
    }
    rise(heap, hole, entries[count]);
    return least;
}
