/* MORI (arXiv 2606.00866): evicts the idlest context, where idleness is the share of its last
 * cycles spent waiting rather than in the model, the cycle in progress included. Idleness is
 * measured at every tick.
 *
 * Reads "past_waiting_s" and "past_model_s": a request's sums over the cycles before it.
 *
 * Ours: contexts stand for programs, and lose only the blocks that are needed. */
#include "cache/contexts.h"

typedef struct {
    Contexts contexts;
    const float *past_waiting_s, *past_model_s;
    int64_t tick_us;
} Mori;

static Rank rank(void *mori, Run *run) {
    Mori *self = mori;
    const Context *owner = owner_of(&self->contexts, run);
    if (!owner) return RANK_ABANDONED;
    int64_t tick_us = self->contexts.ranking.cache->now_us / self->tick_us * self->tick_us;
    int64_t measured_us = MAX(tick_us, owner->released_us);
    int64_t finished_us = MIN(measured_us, owner->finished_us);
    double waiting_s =
        self->past_waiting_s[owner->latest] + (double)(measured_us - finished_us) / 1e6;
    double model_s =
        self->past_model_s[owner->latest] + (double)(finished_us - owner->started_us) / 1e6;
    return (Rank){.key = waiting_s > 0 ? -waiting_s / (waiting_s + model_s) : 0,
                  .until_us = tick_us + self->tick_us};
}

static void *create(Cache *cache) {
    Mori *self = contexts_create(cache, sizeof(Mori), rank);
    ranking_retire_silent(&self->contexts.ranking);
    self->past_waiting_s = call_f32(cache->call, "past_waiting_s", cache->prompts->count);
    self->past_model_s = call_f32(cache->call, "past_model_s", cache->prompts->count);
    self->tick_us = (int64_t)(policy_parameter(cache, "tick_s", 0.001, 1e9) * 1e6);
    return self;
}

const Policy policy_mori = {
    CONTEXT_HOOKS,
    .create = create,
    .on_request = contexts_on_request,
    .on_finish = contexts_on_finish,
};
