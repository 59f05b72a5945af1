/* Evicts the leaf whose claims have the lowest Gittins index at their present age, with a guard.
 *
 * The guard serves every request to two shadow caches, one by the predictions alone and one by
 * LRU, and evicts by recency while LRU's shadow leads. The lead is capped at one cache's worth
 * either way, so that a long good or bad spell is not held for or against them for ever. */
#include "cache/claims.h"

typedef struct {
    Claims claims;
    RunHeap by_recency;
    Cache *predicted_shadow, *lru_shadow;
    int64_t lead_blocks; /* hits of the predicted shadow less those of LRU's */
} Learned;

typedef struct {
    ClaimedRun claimed;
    int32_t recency_slot;
} LearnedRun;

static void *create(Cache *cache) {
    Call *call = cache->call;
    Learned *self = call_alloc(call, 1, sizeof(Learned));
    claims_init(&self->claims, cache);
    self->by_recency = run_heap_create(call, offsetof(LearnedRun, recency_slot));
    int64_t capacity = cache->capacity_blocks;
    self->predicted_shadow = cache_create(call, cache->prompts, &claims_policy, capacity);
    self->lru_shadow = cache_create(call, cache->prompts, &policy_lru, capacity);
    return self;
}

static void on_request(void *learned, int32_t request) {
    Learned *self = learned;
    claims_on_request(self, request);
    int64_t lead = self->lead_blocks + cache_match(self->predicted_shadow, request) -
                   cache_match(self->lru_shadow, request);
    int64_t limit = self->lru_shadow->capacity_blocks;
    self->lead_blocks = MAX(-limit, MIN(lead, limit));
}

/* The shadows take a prompt only now, since its curve depends on the reply. */
static void on_finish(void *learned, int32_t request, Run *tip) {
    Learned *self = learned;
    claims_on_finish(self, request, tip);
    self->predicted_shadow->now_us = self->lru_shadow->now_us = self->claims.cache->now_us;
    cache_serve(self->predicted_shadow, request);
    cache_serve(self->lru_shadow, request);
}

static void on_evictable(void *self, Run *run) {
    claims_on_evictable(self, run);
    run_heap_push(&((Learned *)self)->by_recency, run, 0);
}

static void on_unevictable(void *self, Run *run) {
    run_heap_on_unevictable(self, run);
    run_heap_remove(&((Learned *)self)->by_recency, run);
}

static Victim choose_victim(void *learned, int64_t needed_blocks) {
    Learned *self = learned;
    if (self->lead_blocks < 0) return whole_run(run_heap_top(&self->by_recency));
    return claims_choose_victim(self, needed_blocks);
}

const Policy policy_learned = {
    CLAIM_KEEPING_HOOKS,
    .run_state_bytes = sizeof(LearnedRun),
    .create = create,
    .choose_victim = choose_victim,
    .on_request = on_request,
    .on_finish = on_finish,
    .on_evictable = on_evictable,
    .on_unevictable = on_unevictable,
};
