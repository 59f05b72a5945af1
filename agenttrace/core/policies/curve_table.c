/* Evicts the leaf of lowest priority in a table of curves over idle age: a user's, or CacheWise's.
 *
 * Reads "curve" (a request's row), "curve_ages_us" (ascending: where each column but the last ends)
 * and "curve_priorities" (rows x columns).
 *
 * CacheWise (arXiv 2606.16824) evicts contexts that wait for a person, and then the longest
 * expected remaining tool time, by clusters of arguments. Ours: of several calls the longest
 * counts, and past a cluster's longest sample broader curves take over. */
#include "cache/contexts.h"

typedef struct {
    Contexts contexts;
    const int32_t *curve;
    const int64_t *ages_us;
    const double *priorities;
    int32_t ages;
} CurveTable;

static Rank rank(void *table, Run *run) {
    CurveTable *self = table;
    const Context *owner = owner_of(&self->contexts, run);
    if (!owner) return RANK_ABANDONED;
    int64_t age_us = self->contexts.ranking.cache->now_us - owner->finished_us;
    int32_t column = 0;
    while (column < self->ages && age_us >= self->ages_us[column]) column++;
    int64_t row = self->curve[owner->latest];
    return (Rank){.key = self->priorities[row * (self->ages + 1) + column],
                  .until_us = column < self->ages ? owner->finished_us + self->ages_us[column] : 0};
}

static void *create(Cache *cache) {
    Call *call = cache->call;
    CurveTable *self = contexts_create(cache, sizeof(CurveTable), rank);
    self->ages = call_length(call, "curve_ages_us");
    self->ages_us = call_i64(call, "curve_ages_us", self->ages, 1, MAX_TIME_US);
    int32_t rows = call_length(call, "curve_priorities") / (self->ages + 1);
    self->priorities = call_f64(call, "curve_priorities", (int64_t)rows * (self->ages + 1));
    self->curve = call_i32(call, "curve", cache->prompts->count, 0, rows - 1);
    return self;
}

const Policy policy_curve_table = {
    CONTEXT_HOOKS,
    .create = create,
    .on_request = contexts_on_request,
    .on_finish = contexts_on_finish,
};
