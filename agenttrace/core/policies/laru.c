/* Learning-augmented LRU (arXiv 2509.20979): among the leaves in the oldest part of the cache,
 * evicts the one predicted to be used last, by "predicted_gap_s" of the request that used it.
 *
 * That part is the whole cache when a phase begins. A request that misses blocks which a prediction
 * evicted in this phase halves it, and makes room for those blocks by LRU. A phase ends when a
 * cacheful of distinct blocks has been used.
 *
 * Ours: the prediction is the median return time, the part halves once for each such request, and
 * the length of a phase. */
#include "cache/ghosts.h"
#include "cache/recency.h"
#include "cache/run_heap.h"

/* The number of a ghost's queue is made of these. */
enum { BY_PREDICTION = 1, USED_IN_PHASE = 2 };

typedef struct {
    Link queue;
    RunHeap by_prediction;
    Ghosts ghosts;
    Cache *cache;
    const float *predicted_gap_s;
    int64_t phase, phase_blocks, candidate_blocks, owed_to_lru;
    int32_t last_to_halve; /* a request that takes time misses in several steps */
    bool chose_by_prediction;
} Laru;

typedef struct {
    Link in_queue;
    int64_t used_in_phase;
    int32_t slot;
} LaruRun;

static int64_t *phase_of(Run *run) { return &((LaruRun *)run->state)->used_in_phase; }

static void begin_phase(Laru *self) {
    self->phase++;
    self->phase_blocks = 0;
    self->candidate_blocks = self->cache->capacity_blocks;
    for (int32_t queue = 0; queue < GHOST_QUEUES; queue++) ghosts_limit(&self->ghosts, queue, 0);
}

static void *create(Cache *cache) {
    Laru *self = call_alloc(cache->call, 1, sizeof(Laru));
    list_init(&self->queue);
    self->by_prediction = run_heap_create(cache->call, offsetof(LaruRun, slot));
    ghosts_init(&self->ghosts, cache->call, cache->prompts);
    self->cache = cache;
    self->last_to_halve = -1;
    self->predicted_gap_s = call_f32(cache->call, "predicted_gap_s", cache->prompts->count);
    begin_phase(self);
    return self;
}

static void on_request(void *laru, int32_t request) {
    (void)request;
    Laru *self = laru;
    if (self->phase_blocks >= self->cache->capacity_blocks) begin_phase(self);
}

static void on_hit(void *laru, Run *run, int32_t request) {
    (void)request;
    Laru *self = laru;
    if (*phase_of(run) != self->phase) self->phase_blocks += run_blocks(run);
    *phase_of(run) = self->phase;
}

static void on_miss(void *laru, int32_t request, int32_t start, int32_t end) {
    Laru *self = laru;
    int64_t owed_before = self->owed_to_lru;
    ghosts_take(&self->ghosts, request, start, end);
    for (int32_t i = 0; i < self->ghosts.piece_count; i++) {
        GhostPiece piece = self->ghosts.pieces[i];
        int32_t past = piece.queue == NOT_A_GHOST ? 0 : piece.queue;
        if (past & BY_PREDICTION) self->owed_to_lru += piece.end - start;
        if (!(past & USED_IN_PHASE)) self->phase_blocks += piece.end - start;
        start = piece.end;
    }
    if (self->owed_to_lru == owed_before || request == self->last_to_halve) return;
    self->candidate_blocks = MAX(1, self->candidate_blocks / 2);
    self->last_to_halve = request;
}

static void on_insert(void *laru, Run *run, int32_t request) {
    (void)request;
    *phase_of(run) = ((Laru *)laru)->phase;
}

static bool merge(void *self, Run *upper, Run *lower) {
    (void)self;
    return *phase_of(upper) == *phase_of(lower);
}

static double predicted_use_us(const Laru *self, const Run *run) {
    double gap_s = self->predicted_gap_s[run->last_request];
    return gap_s >= 0 ? (double)run->last_use_us + gap_s * 1e6 : (double)run->last_use_us;
}

static void on_evictable(void *self, Run *run) {
    run_heap_push(&((Laru *)self)->by_prediction, run, -predicted_use_us(self, run));
}

static void on_unevictable(void *self, Run *run) {
    run_heap_remove(&((Laru *)self)->by_prediction, run);
}

static void on_evict(void *laru, Run *run, int32_t blocks) {
    Laru *self = laru;
    recency_on_evict(self, run, blocks);
    self->owed_to_lru = MAX(0, self->owed_to_lru - blocks);
    int32_t past = (self->chose_by_prediction && run_is_evictable(run) ? BY_PREDICTION : 0) |
                   (*phase_of(run) == self->phase ? USED_IN_PHASE : 0);
    if (past) ghosts_add_evicted(&self->ghosts, past, run, blocks);
}

static Victim choose_victim(void *laru, int64_t needed_blocks) {
    (void)needed_blocks;
    Laru *self = laru;
    Link *oldest = self->queue.next;
    while (!run_is_evictable(recency_run(oldest))) oldest = oldest->next;
    Run *victim = recency_run(oldest);
    self->chose_by_prediction = !self->owed_to_lru && self->candidate_blocks > 1;
    if (self->owed_to_lru)
        return (Victim){victim, (int32_t)MIN(self->owed_to_lru, run_blocks(victim))};
    if (self->candidate_blocks >= self->cache->cached_blocks - self->cache->pinned_blocks)
        return whole_run(run_heap_top(&self->by_prediction));

    int64_t older_blocks = 0;
    double latest_us = predicted_use_us(self, victim);
    for (Link *link = oldest; link != &self->queue && older_blocks < self->candidate_blocks;
         link = link->next) {
        Run *run = recency_run(link);
        if (run_is_evictable(run) && predicted_use_us(self, run) > latest_us)
            latest_us = predicted_use_us(self, victim = run);
        older_blocks += run_blocks(run);
    }
    /* Each block that goes brings the next run one block nearer to being a candidate. */
    int64_t until_next = MAX(1, older_blocks - self->candidate_blocks + 1);
    return (Victim){victim, (int32_t)MIN(until_next, run_blocks(victim))};
}

const Policy policy_laru = {
    .run_state_bytes = sizeof(LaruRun),
    .needs_replies = true,
    .create = create,
    .choose_victim = choose_victim,
    .on_request = on_request,
    .on_hit = on_hit,
    .on_miss = on_miss,
    .on_insert = on_insert,
    .merge = merge,
    .on_pin = recency_on_pin,
    .on_release = recency_on_release,
    .on_evictable = on_evictable,
    .on_unevictable = on_unevictable,
    .on_evict = on_evict,
};
