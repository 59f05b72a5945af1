/* What a stock engine does with a hint on each request, by TensorRT-LLM's rule: a block has the
 * priority of its last user, "hint_priority", until it has been idle for "hint_ttl_us", and then
 * the engine's default. The leaf of lowest priority goes, by LRU on ties. */
#include "cache/ranking.h"

enum { DEFAULT_PRIORITY = 35, MAX_PRIORITY = 100 };

typedef struct {
    Ranking ranking;
    const int32_t *priority;
    const int64_t *ttl_us;
} Hinted;

static Rank rank(void *hinted, Run *run) {
    Hinted *self = hinted;
    int64_t expiry_us = run->last_use_us + self->ttl_us[run->last_request];
    if (self->ranking.cache->now_us >= expiry_us) return (Rank){.key = DEFAULT_PRIORITY};
    return (Rank){.key = self->priority[run->last_request], .until_us = expiry_us};
}

static void *create(Cache *cache) {
    Hinted *self = ranking_create(cache, sizeof(Hinted), rank);
    int32_t requests = cache->prompts->count;
    self->priority = call_i32(cache->call, "hint_priority", requests, 0, MAX_PRIORITY);
    self->ttl_us = call_i64(cache->call, "hint_ttl_us", requests, 0, MAX_TIME_US);
    return self;
}

const Policy policy_learned_hints = {
    RANKING_HOOKS,
    .run_state_bytes = sizeof(RankedRun),
    .create = create,
    .merge = policy_always_merge,
};
