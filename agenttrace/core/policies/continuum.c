/* Continuum (arXiv 2511.02230): a turn that ends in a tool call keeps its blocks for a time to
 * live, "ttl_us", or until its context comes back. All other blocks go first, by LRU. If only kept
 * ones are left, the session that arrived last gives way.
 *
 * The time t maximizes CDF(t) x the cost of a miss - t. Ours: a miss costs prefill at a set rate
 * plus a set queueing delay, t is one of the predictor's bin edges, and a turn's calls are taken as
 * parallel and independent. */
#include "cache/contexts.h"

typedef struct {
    Contexts contexts;
    const int64_t *ttl_us;
} Continuum;

static Rank rank(void *continuum, Run *run) {
    Continuum *self = continuum;
    const Context *owner = owner_of(&self->contexts, run);
    int64_t ttl_us = owner ? self->ttl_us[owner->latest] : 0;
    if (!ttl_us || self->contexts.ranking.cache->now_us >= owner->finished_us + ttl_us)
        return (Rank){.key = -INFINITY};
    return (Rank){.key = -session_of(&self->contexts, owner->latest)->arrival,
                  .until_us = owner->finished_us + ttl_us};
}

static void *create(Cache *cache) {
    Continuum *self = contexts_create(cache, sizeof(Continuum), rank);
    self->ttl_us = call_i64(cache->call, "ttl_us", cache->prompts->count, 0, MAX_TIME_US);
    return self;
}

const Policy policy_continuum = {
    CONTEXT_HOOKS,
    .create = create,
    .on_request = contexts_on_request,
    .on_finish = contexts_on_finish,
};
