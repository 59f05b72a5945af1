/* Adaptive replacement: see cache/arc_lists.h. */
#include "cache/arc_lists.h"

static void *create(Cache *cache) { return arc_create(cache, 0); }

const Policy policy_arc = {
    .run_state_bytes = sizeof(ArcRun),
    .create = create,
    .choose_victim = arc_choose_victim,
    .on_hit = arc_on_hit,
    .on_miss = arc_on_miss,
    .on_insert = arc_on_insert,
    .merge = arc_merge,
    .on_evictable = arc_on_evictable,
    .on_unevictable = arc_on_unevictable,
    .on_evict = arc_on_evict,
};
