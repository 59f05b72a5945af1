/* S3-FIFO (Yang and others, SOSP 2023), on leaves only.
 *
 * New blocks join a small queue, or the main one if they are ghosts of the small. At the head of
 * the small queue a block with enough hits moves to the main one; at the head of the main one a
 * block with hits spends one and goes round again. Any other is evicted, unless it is pinned or has
 * children: then it keeps its place and is passed over. A request queues its deepest block first.
 */
#include "cache/ghosts.h"
#include "cache/policy.h"
#include "cache/run_heap.h"

enum { SMALL, MAIN, MAX_HITS = 3 };

typedef struct {
    Cache *cache;
    RunHeap due[2]; /* the runs that would not be passed over, in queue order */
    int32_t hits_to_stay[2];
    int64_t main_blocks, main_capacity, ghost_capacity;
    int64_t places_given;
    Ghosts ghosts;
} S3Fifo;

typedef struct {
    int64_t root_place; /* a block's place in the queue is this less its depth */
    int32_t slot;
    uint8_t queue, hits;
    bool is_due;
} S3Run;

static S3Run *state_of(Run *run) { return (S3Run *)run->state; }

static void *create(Cache *cache) {
    S3Fifo *self = call_alloc(cache->call, 1, sizeof(S3Fifo));
    double capacity = (double)cache->capacity_blocks;
    self->cache = cache;
    self->due[SMALL] = self->due[MAIN] = run_heap_create(cache->call, offsetof(S3Run, slot));
    self->hits_to_stay[SMALL] = (int32_t)policy_parameter(cache, "hits", 1, MAX_HITS);
    self->hits_to_stay[MAIN] = 1;
    self->main_capacity =
        cache->capacity_blocks - (int64_t)(capacity * policy_parameter(cache, "small_share", 0, 1));
    self->ghost_capacity = (int64_t)(capacity * policy_parameter(cache, "ghost_share", 0, 100));
    ghosts_init(&self->ghosts, cache->call, cache->prompts);
    return self;
}

static bool stays(const S3Fifo *self, Run *run) {
    return state_of(run)->hits >= self->hits_to_stay[state_of(run)->queue];
}

static void set_due(S3Fifo *self, Run *run, bool is_due) {
    S3Run *state = state_of(run);
    if (is_due == state->is_due) return;
    state->is_due = is_due;
    /* The deepest block's place: a split leaves it as it is, and a trim keeps the order. */
    if (is_due)
        run_heap_push(&self->due[state->queue], run, (double)(state->root_place - run->end));
    else
        run_heap_remove(&self->due[state->queue], run);
}

static void enqueue(S3Fifo *self, Run *run, uint8_t queue, int hits) {
    *state_of(run) =
        (S3Run){.root_place = self->places_given + run->end, .queue = queue, .hits = (uint8_t)hits};
    self->places_given += run_blocks(run);
}

static void on_hit(void *self, Run *run, int32_t request) {
    (void)request;
    if (state_of(run)->hits < MAX_HITS) state_of(run)->hits++;
    set_due(self, run, stays(self, run));
}

static void on_split(void *self, Run *upper, Run *lower) {
    (void)self, (void)lower;
    state_of(upper)->is_due = false; /* on_hit follows */
}

static void on_miss(void *s3, int32_t request, int32_t start, int32_t end) {
    S3Fifo *self = s3;
    ghosts_take(&self->ghosts, request, start, end);
}

static void on_insert(void *s3, Run *run, int32_t request) {
    (void)request;
    S3Fifo *self = s3;
    enqueue(self, run, SMALL, 0);
    for (int32_t i = 0; i < self->ghosts.piece_count; i++) {
        Run *part = cache_run_ending_at(self->cache, run, self->ghosts.pieces[i].end);
        if (self->ghosts.pieces[i].queue == NOT_A_GHOST) continue;
        state_of(part)->queue = MAIN;
        self->main_blocks += run_blocks(part);
    }
}

static void on_evictable(void *self, Run *run) { set_due(self, run, true); }
static void on_unevictable(void *self, Run *run) { set_due(self, run, false); }

static void on_evict(void *s3, Run *run, int32_t blocks) {
    S3Fifo *self = s3;
    if (state_of(run)->queue == MAIN) {
        self->main_blocks -= blocks;
        return;
    }
    ghosts_add_evicted(&self->ghosts, 0, run, blocks);
    ghosts_limit(&self->ghosts, 0, self->ghost_capacity);
}

/* Works through a queue up to its first run to evict, if it has one. */
static Run *advance(S3Fifo *self, int queue) {
    while (self->due[queue].count) {
        Run *run = run_heap_top(&self->due[queue]);
        if (!stays(self, run)) return run;
        set_due(self, run, false);
        if (queue == SMALL) self->main_blocks += run_blocks(run);
        enqueue(self, run, MAIN, queue == SMALL ? 0 : state_of(run)->hits - 1);
        set_due(self, run, stays(self, run) || run_is_evictable(run));
    }
    return NULL;
}

static Victim choose_victim(void *s3, int64_t needed_blocks) {
    (void)needed_blocks;
    S3Fifo *self = s3;
    int64_t excess = self->main_blocks - self->main_capacity;
    Run *run = excess > 0 ? advance(self, MAIN) : NULL;
    if (run) return (Victim){run, (int32_t)MIN(excess, run_blocks(run))};
    if (!(run = advance(self, SMALL))) return whole_run(advance(self, MAIN));
    /* What moved on the way here may have made it the main queue's turn after one block. */
    bool main_is_next = self->main_blocks > self->main_capacity && self->due[MAIN].count;
    return main_is_next ? (Victim){run, 1} : whole_run(run);
}

const Policy policy_s3_fifo = {
    .run_state_bytes = sizeof(S3Run),
    .create = create,
    .choose_victim = choose_victim,
    .on_hit = on_hit,
    .on_miss = on_miss,
    .on_insert = on_insert,
    .on_split = on_split,
    .on_evictable = on_evictable,
    .on_unevictable = on_unevictable,
    .on_evict = on_evict,
};
