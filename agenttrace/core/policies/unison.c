/* Unison (arXiv 2609.09643): evicts the context with the highest gap / survival + (1 - survival) x
 * penalty. The gap is a moving average of its own, and survival the chance of another turn after
 * this many, which is its class.
 *
 * The penalty is the 99th percentile of all gaps. Logs do not say that a session has ended, so the
 * gap in progress joins the average once it is longer.
 *
 * Ours: survival is learned as it runs, and the percentile is that of a log-normal fit. */
#include "cache/age_steps.h"
#include "cache/returns.h"

static const double DEVIATIONS_TO_P99 = 2.326;

/* As they stood at the context's latest request. */
typedef struct {
    double gap_s, survival, penalty_s;
    bool has_own_gap;
} Estimates;

typedef struct {
    Contexts contexts;
    Returns returns;
    Estimates *of_thread;
    double alpha;
} Unison;

static Rank rank(void *unison, Run *run) {
    Unison *self = unison;
    const Context *owner = owner_of(&self->contexts, run);
    if (!owner) return RANK_ABANDONED;
    const Estimates *own = &self->of_thread[self->contexts.thread[owner->latest]];
    int step = age_step(self->contexts.ranking.cache->now_us - owner->released_us);
    double overdue_s = MAX(0, (double)age_step_start_us(step) / 1e6 - own->gap_s);
    double gap_s = own->gap_s + self->alpha * overdue_s;
    return (Rank){.key = -(gap_s / own->survival + (1 - own->survival) * own->penalty_s),
                  .until_us = age_step_until_us(owner->released_us, step)};
}

static void *create(Cache *cache) {
    Unison *self = contexts_create(cache, sizeof(Unison), rank);
    ranking_retire_silent(&self->contexts.ranking);
    returns_init(&self->returns, cache);
    self->of_thread = call_alloc(cache->call, self->contexts.thread_count, sizeof(Estimates));
    self->alpha = policy_parameter(cache, "alpha", 0, 1);
    return self;
}

static void on_request(void *unison, int32_t request) {
    Unison *self = unison;
    Estimates *own = &self->of_thread[self->contexts.thread[request]];
    int32_t class = self->returns.class[request];
    own->survival = returns_share(&self->returns, class);
    double gap_s = returns_note(&self->returns, &self->contexts, request);
    if (gap_s >= 0) {
        own->gap_s = own->has_own_gap ? own->gap_s + self->alpha * (gap_s - own->gap_s) : gap_s;
        own->has_own_gap = true;
    } else if (!own->has_own_gap) {
        own->gap_s = returns_mean_gap_s(&self->returns, class);
    }
    own->penalty_s = returns_gap_quantile_s(&self->returns.all, DEVIATIONS_TO_P99);
    contexts_on_request(self, request);
}

const Policy policy_unison = {
    CONTEXT_HOOKS,
    .create = create,
    .on_request = on_request,
    .on_finish = returns_on_finish,
};
