/* Belady's rule, shared by the oracles: evict the block whose next use is farthest.
 *
 * A parent is never needed later than its child, so that block is always a leaf. With "cost_slope"
 * (see per_cost.h), it is the leaf whose next use is farthest for its cost. */
#ifndef AGENTTRACE_FARTHEST_H
#define AGENTTRACE_FARTHEST_H

#include "cache/policy.h"
#include "cache/run_heap.h"

typedef struct {
    int32_t slot;
    int32_t same_from; /* depth from which the leaf's blocks all wait for the same request */
} FarthestRun;

/* Reads "next_first", "next_end" and "next_user": the Uses of a backward walk. */
void *farthest_create(Cache *cache);
Victim farthest_choose_victim(void *self, int64_t needed_blocks);
void farthest_on_request(void *self, int32_t request);
void farthest_on_evictable(void *self, Run *run);
void farthest_on_trimmed(void *self, Run *run);

#define FARTHEST_HOOKS                                                                             \
    .run_state_bytes = sizeof(FarthestRun), .create = farthest_create,                             \
    .choose_victim = farthest_choose_victim, .merge = policy_always_merge,                         \
    .on_evictable = farthest_on_evictable, .on_unevictable = run_heap_on_unevictable,              \
    .on_request = farthest_on_request, .on_trimmed = farthest_on_trimmed

#endif
