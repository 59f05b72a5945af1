/* A provider's prompt cache: drops what has been idle for a set time, and is LRU otherwise. */
#include "cache/recency.h"

typedef struct {
    Link queue;
    Cache *cache;
} Ttl;

static void *create(Cache *cache) {
    Ttl *self = call_alloc(cache->call, 1, sizeof(Ttl));
    list_init(&self->queue);
    self->cache = cache;
    cache->max_idle_us = (int64_t)(policy_parameter(cache, "seconds", 0, 1e9) * 1e6 + 0.5);
    return self;
}

static void drop_expired(void *ttl, int32_t request) {
    (void)request;
    Ttl *self = ttl;
    while (!list_is_empty(&self->queue)) {
        Run *oldest = recency_run(self->queue.next);
        if (!run_has_expired(self->cache, oldest)) break;
        cache_drop(self->cache, oldest, run_blocks(oldest));
    }
}

const Policy policy_ttl = {LRU_HOOKS, .create = create, .on_request = drop_expired};
