/* The ceiling: a cache that never fills, whatever capacity it was given. */
#include "cache/policy.h"

static void *create(Cache *cache) {
    cache->capacity_blocks = MAX_CAPACITY_BLOCKS;
    return NULL;
}

static Victim choose_victim(void *self, int64_t needed_blocks) {
    (void)self, (void)needed_blocks;
    return (Victim){NULL, 0};
}

const Policy policy_infinite = {
    .create = create,
    .choose_victim = choose_victim,
    .merge = policy_always_merge,
};
