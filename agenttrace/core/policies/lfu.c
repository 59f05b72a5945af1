/* Evicts the leaf with the fewest hits since it entered the cache, as SGLang's `lfu` does. */
#include "cache/hit_counts.h"

static Rank rank(void *self, Run *run) {
    (void)self;
    return (Rank){.key = *hits_of(run)};
}

static void *create(Cache *cache) { return hit_counts_create(cache, INT32_MAX, rank); }

const Policy policy_lfu = {HIT_COUNT_HOOKS, .create = create};
