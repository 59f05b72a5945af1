/* Least recently used, deepest first on ties. */
#include "cache/recency.h"

static void *create(Cache *cache) {
    Link *queue = call_alloc(cache->call, 1, sizeof(Link));
    list_init(queue);
    return queue;
}

const Policy policy_lru = {LRU_HOOKS, .create = create};
