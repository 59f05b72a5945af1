/* Evicts the leaf whose claims are worth least at their present age, with a guard: while a shadow
 * cache run by LRU or by ARC leads one run by the predictions, that rule chooses instead. */
#include "cache/arc_lists.h"
#include "cache/claims.h"
#include "cache/shadows.h"

enum { PREDICTED, LRU, ARC };

typedef struct {
    Claims claims;
    RunHeap by_recency;
    Arc *arc;
    Shadows *shadows;
} Learned;

typedef struct {
    ClaimedRun claimed;
    int32_t recency_slot;
    ArcRun arc;
} LearnedRun;

static Arc *arc_of(void *self) { return ((Learned *)self)->arc; }

static void *create(Cache *cache) {
    const Policy *rules[] = {[PREDICTED] = &policy_reuse, [LRU] = &policy_lru, [ARC] = &policy_arc};
    Learned *self = call_alloc(cache->call, 1, sizeof(Learned));
    claims_init(&self->claims, cache);
    self->by_recency = run_heap_create(cache->call, offsetof(LearnedRun, recency_slot));
    self->arc = arc_create(cache, offsetof(LearnedRun, arc));
    self->shadows = shadows_create(cache, rules);
    return self;
}

static void on_request(void *self, int32_t request) {
    claims_on_request(self, request);
    shadows_on_request(((Learned *)self)->shadows, request);
}

static void on_finish(void *self, int32_t request, Run *tip) {
    claims_on_finish(self, request, tip);
    shadows_on_finish(((Learned *)self)->shadows, request);
}

static void on_hit(void *self, Run *run, int32_t request) {
    arc_on_hit(arc_of(self), run, request);
}

static void on_miss(void *self, int32_t request, int32_t start, int32_t end) {
    arc_on_miss(arc_of(self), request, start, end);
}

static void on_insert(void *self, Run *run, int32_t request) {
    claims_on_insert(self, run, request);
    arc_on_insert(arc_of(self), run, request);
}

static bool merge(void *self, Run *upper, Run *lower) {
    return claims_merge(self, upper, lower) && arc_merge(arc_of(self), upper, lower);
}

static void on_evictable(void *self, Run *run) {
    claims_on_evictable(self, run);
    run_heap_push(&((Learned *)self)->by_recency, run, 0);
    arc_on_evictable(arc_of(self), run);
}

static void on_unevictable(void *self, Run *run) {
    run_heap_on_unevictable(self, run);
    run_heap_remove(&((Learned *)self)->by_recency, run);
    arc_on_unevictable(arc_of(self), run);
}

static void on_evict(void *self, Run *run, int32_t blocks) {
    claims_on_evict(self, run, blocks);
    arc_on_evict(arc_of(self), run, blocks);
}

static Victim choose_victim(void *learned, int64_t needed_blocks) {
    Learned *self = learned;
    int leader = shadows_leader(self->shadows);
    if (leader == LRU) return whole_run(run_heap_top(&self->by_recency));
    if (leader == ARC) return arc_choose_victim(self->arc, needed_blocks);
    return claims_choose_victim(self, needed_blocks);
}

const Policy policy_learned = {
    .run_state_bytes = sizeof(LearnedRun),
    .needs_replies = true,
    .create = create,
    .choose_victim = choose_victim,
    .on_request = on_request,
    .on_finish = on_finish,
    .on_hit = on_hit,
    .on_miss = on_miss,
    .on_insert = on_insert,
    .on_split = claims_on_split,
    .merge = merge,
    .on_evictable = on_evictable,
    .on_unevictable = on_unevictable,
    .on_evict = on_evict,
};
