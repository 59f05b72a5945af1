#include "cache/ranking.h"

static RankedRun *state_of(Run *run) { return (RankedRun *)run->state; }

void *ranking_create(Cache *cache, size_t state_bytes, RankFunction rank) {
    Ranking *self = call_alloc(cache->call, 1, state_bytes);
    self->leaves = run_heap_create(cache->call, offsetof(RankedRun, slot));
    self->expiring = run_heap_create(cache->call, offsetof(RankedRun, expiring_slot));
    self->cache = cache;
    self->rank = rank;
    return self;
}

void ranking_retire_silent(Ranking *self) {
    self->retire_us = (int64_t)(policy_parameter(self->cache, "retire_s", 0, 1e9) * 1e6);
}

static Rank rank_unless_retired(Ranking *self, Run *run) {
    if (!self->retire_us) return self->rank(self, run);
    int64_t retires_us = run->last_use_us + self->retire_us;
    if (self->cache->now_us >= retires_us) return (Rank){.key = -INFINITY};
    Rank rank = self->rank(self, run);
    rank.until_us = rank.until_us ? MIN(rank.until_us, retires_us) : retires_us;
    return rank;
}

/* Returns the key of a leaf that is not in `expiring`. */
static double rank_and_schedule(Ranking *self, Run *run) {
    Rank rank = rank_unless_retired(self, run);
    state_of(run)->from_depth = rank.from_depth;
    state_of(run)->expires = rank.until_us != 0;
    if (rank.until_us) {
        /* Strictly later than now, even where a double cannot tell microseconds apart. */
        double now_us = (double)self->cache->now_us, until_us = (double)rank.until_us;
        run_heap_push(&self->expiring, run, until_us > now_us ? until_us : 2 * now_us + 1);
    }
    return isnan(rank.key) ? 0 : rank.key;
}

void ranking_update(Ranking *self, Run *leaf) {
    if (state_of(leaf)->expires) run_heap_remove(&self->expiring, leaf);
    run_heap_update(&self->leaves, leaf, rank_and_schedule(self, leaf));
}

void ranking_update_all(Ranking *self) {
    /* Pushing the entry of slot i again disturbs no slot after i. */
    int32_t count = self->leaves.count;
    self->leaves.count = self->expiring.count = 0;
    for (int32_t slot = 0; slot < count; slot++)
        ranking_on_evictable(self, self->leaves.entries[slot].run);
}

Victim ranking_choose_victim(void *ranking, int64_t needed_blocks) {
    (void)needed_blocks;
    Ranking *self = ranking;
    while (self->expiring.count && self->expiring.entries[0].key <= (double)self->cache->now_us)
        ranking_update(self, run_heap_top(&self->expiring));
    Run *run = run_heap_top(&self->leaves);
    return (Victim){run, run->end - MAX(run->start, state_of(run)->from_depth)};
}

void ranking_on_evictable(void *self, Run *run) {
    run_heap_push(&((Ranking *)self)->leaves, run, rank_and_schedule(self, run));
}

void ranking_on_unevictable(void *ranking, Run *run) {
    Ranking *self = ranking;
    run_heap_remove(&self->leaves, run);
    if (state_of(run)->expires) run_heap_remove(&self->expiring, run);
}

void ranking_on_trimmed(void *self, Run *run) {
    if (run->end <= state_of(run)->from_depth) ranking_update(self, run);
}
