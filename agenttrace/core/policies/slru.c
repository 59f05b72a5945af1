/* Segmented LRU as in SGLang: a leaf with enough hits is protected, and goes only after every
 * leaf on probation. The protected segment has no size limit.
 *
 * SGLang's protected_threshold counts the insert too, and so is hits + 1. */
#include "cache/hit_counts.h"

static Rank rank(void *self, Run *run) {
    return (Rank){.key = *hits_of(run) == ((HitCounts *)self)->limit};
}

static void *create(Cache *cache) {
    return hit_counts_create(cache, (int32_t)policy_parameter(cache, "hits", 1, 1e9), rank);
}

const Policy policy_slru = {HIT_COUNT_HOOKS, .create = create};
