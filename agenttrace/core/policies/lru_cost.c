/* Evicts the leaf that has been idle for the most requests, for the cost of its last block.
 *
 * It is in the manner of PrefixSim's random_compute (arXiv 2609.28870). Ours: leaves only, all of
 * them in place of a sample, and age in requests and not in blocks. */
#include "cache/per_cost.h"
#include "cache/policy.h"

typedef struct {
    RunHeap leaves;
    const Cache *cache;
    double slope;
} LruCost;

static void *create(Cache *cache) {
    LruCost *self = call_alloc(cache->call, 1, sizeof(LruCost));
    *self = (LruCost){run_heap_create(cache->call, 0), cache, cost_slope(cache->call)};
    return self;
}

static double idle_requests(const void *self, const HeapEntry *entry) {
    return (double)(((const LruCost *)self)->cache->releases - entry->last_use_order);
}

static Victim choose_victim(void *lru_cost, int64_t needed_blocks) {
    (void)needed_blocks;
    LruCost *self = lru_cost;
    return whole_run(farthest_per_cost(&self->leaves, self->slope, idle_requests, self));
}

static void on_evictable(void *self, Run *run) { run_heap_push(self, run, 0); }

const Policy policy_lru_cost = {
    .run_state_bytes = sizeof(int32_t),
    .create = create,
    .choose_victim = choose_victim,
    .merge = policy_always_merge,
    .on_evictable = on_evictable,
    .on_unevictable = run_heap_on_unevictable,
};
