/* Randomized leaf eviction (arXiv 2601.18999): use marks a block, a random unmarked leaf goes, and
 * when every block is marked all marks are cleared. Each block takes a draw of its own. */
#include "cache/policy.h"
#include "cache/run_set.h"

typedef struct {
    Cache *cache;
    RunSet marked, unmarked; /* leaves */
    Run *first_owing;        /* leaves that have been drawn and not yet trimmed */
    bool is_paying;
    int64_t phase;
    uint64_t random_state;
} Rlt;

typedef struct {
    int32_t index;
    int32_t owed_blocks;
    int64_t marked_in_phase;
    Run *next_owing;
} RltRun;

static void *create(Cache *cache) {
    Rlt *self = call_alloc(cache->call, 1, sizeof(Rlt));
    self->cache = cache;
    self->random_state = (uint64_t)policy_parameter(cache, "seed", 0, 0x1p53);
    return self;
}

static RunSet *set_of(Rlt *self, Run *run) {
    return ((RltRun *)run->state)->marked_in_phase == self->phase ? &self->marked : &self->unmarked;
}

static void mark(void *self, Run *run) {
    ((RltRun *)run->state)->marked_in_phase = ((Rlt *)self)->phase;
}

static void add(void *self, Run *run) {
    run_set_add(set_of(self, run), ((Rlt *)self)->cache->call, run);
}
static void take_out(void *self, Run *run) { run_set_remove(set_of(self, run), run); }

/* As if the new last block were another run, so that the draws do not depend on the grouping. */
static void move_to_end(Rlt *self, Run *run) {
    run_set_remove(&self->unmarked, run);
    run_set_add(&self->unmarked, self->cache->call, run);
}

static void on_trimmed(void *self, Run *run) {
    if (!((Rlt *)self)->is_paying) move_to_end(self, run);
}

/* Knuth's 64-bit linear congruential generator, of which the high half is used. */
static Run *draw(const Rlt *self, uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return self->unmarked.runs[(*state >> 32) * (uint64_t)self->unmarked.count >> 32];
}

/* Makes the next draws at once, up to one that would take a run's last block. The same blocks go as
 * one at a time, but in another order. */
static void draw_ahead(Rlt *self, int64_t blocks) {
    for (uint64_t state = self->random_state; blocks > 0; blocks--) {
        Run *run = draw(self, &state);
        RltRun *drawn = (RltRun *)run->state;
        if (drawn->owed_blocks + 1 == run_blocks(run)) return;
        self->random_state = state;
        if (drawn->owed_blocks++ == 0) {
            drawn->next_owing = self->first_owing;
            self->first_owing = run;
        }
        move_to_end(self, run);
    }
}

static Victim choose_victim(void *rlt, int64_t needed_blocks) {
    Rlt *self = rlt;
    if (!self->unmarked.count) {
        RunSet empty = self->unmarked;
        self->unmarked = self->marked;
        self->marked = empty;
        self->phase++;
    }
    /* An observer, such as a host tier, would see the order. */
    if (!self->first_owing && !self->cache->on_evict) draw_ahead(self, needed_blocks);
    self->is_paying = self->first_owing;
    if (!self->is_paying) return (Victim){draw(self, &self->random_state), 1};
    RltRun *owing = (RltRun *)self->first_owing->state;
    Victim victim = {self->first_owing, owing->owed_blocks};
    self->first_owing = owing->next_owing;
    owing->owed_blocks = 0;
    return victim;
}

const Policy policy_rlt = {
    .run_state_bytes = sizeof(RltRun),
    .create = create,
    .choose_victim = choose_victim,
    .merge = policy_always_merge,
    .on_release = mark,
    .on_evictable = add,
    .on_unevictable = take_out,
    .on_trimmed = on_trimmed,
};
