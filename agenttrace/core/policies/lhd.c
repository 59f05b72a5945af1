/* Least hit density (Beckmann, Chen and Cidon, NSDI 2018): evicts the leaf with the fewest expected
 * hits for each second that it is expected to stay, given its class and idle age.
 *
 * Both come from the ages at which this cache's blocks were hit or evicted. A block's class is the
 * age of its last hit, coarsely, or that it has had none.
 *
 * Ours: ages in seconds, those classes, all leaves ranked in place of a sample, and no explorer
 * blocks. */
#include "cache/age_steps.h"
#include "cache/ranking.h"

enum { STEPS_PER_CLASS = 4, CLASSES = 1 + AGE_STEPS / STEPS_PER_CLASS };

typedef struct {
    int64_t new_hits, new_evictions; /* whole numbers, so sums do not depend on the grouping */
    double hits, ends, density;
} Cell;

typedef struct {
    Ranking ranking;
    int64_t refit_requests, requests;
    double decay;
    Cell cells[CLASSES][AGE_STEPS];
} Lhd;

typedef struct {
    RankedRun ranked;
    int32_t class;
} LhdRun;

static int32_t *class_of(Run *run) { return &((LhdRun *)run->state)->class; }

static int step_of(const Lhd *self, const Run *run) {
    return age_step(self->ranking.cache->now_us - run->last_use_us);
}

static Rank rank(void *lhd, Run *run) {
    Lhd *self = lhd;
    int step = step_of(self, run);
    return (Rank){.key = self->cells[*class_of(run)][step].density,
                  .until_us = age_step_until_us(run->last_use_us, step)};
}

static void *create(Cache *cache) {
    Lhd *self = ranking_create(cache, sizeof(Lhd), rank);
    self->refit_requests = (int64_t)policy_parameter(cache, "refit_requests", 1, 1e9);
    self->decay = policy_parameter(cache, "decay", 0, 1);
    return self;
}

static void refit(Cell cells[AGE_STEPS], double decay) {
    double later_hits = 0, later_ends = 0, later_block_us = 0;
    for (int step = AGE_STEPS - 1; step >= 0; step--) {
        Cell *cell = &cells[step];
        cell->hits = cell->hits * decay + (double)cell->new_hits;
        cell->ends = cell->ends * decay + (double)(cell->new_hits + cell->new_evictions);
        cell->new_hits = cell->new_evictions = 0;
        later_hits += cell->hits;
        later_ends += cell->ends;
        later_block_us +=
            later_ends * (double)(age_step_start_us(step + 1) - age_step_start_us(step));
        cell->density = later_hits > 0 ? later_hits / later_block_us : 0;
    }
}

static void on_request(void *lhd, int32_t request) {
    (void)request;
    Lhd *self = lhd;
    if (++self->requests % self->refit_requests) return;
    for (int class = 0; class < CLASSES; class++) refit(self->cells[class], self->decay);
    ranking_update_all(&self->ranking);
}

static void on_hit(void *lhd, Run *run, int32_t request) {
    (void)request;
    Lhd *self = lhd;
    int step = run->pins > 1 ? 0 : step_of(self, run);
    self->cells[*class_of(run)][step].new_hits += run_blocks(run);
    *class_of(run) = 1 + step / STEPS_PER_CLASS;
}

static void on_evict(void *lhd, Run *run, int32_t blocks) {
    Lhd *self = lhd;
    self->cells[*class_of(run)][step_of(self, run)].new_evictions += blocks;
}

static bool merge(void *self, Run *upper, Run *lower) {
    (void)self;
    return *class_of(upper) == *class_of(lower);
}

const Policy policy_lhd = {
    RANKING_HOOKS,    .run_state_bytes = sizeof(LhdRun),
    .create = create, .on_request = on_request,
    .on_hit = on_hit, .on_evict = on_evict,
    .merge = merge,
};
