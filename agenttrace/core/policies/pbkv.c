/* PBKV (arXiv 2605.06472): evicts what retired workflows left, then the leaf whose agent is least
 * likely to run in the next few steps of its workflow. Logs do not say that a workflow has ended,
 * so it counts as retired while it has been silent for a set time.
 *
 * Reads "agent" (a request's agent) and "agent_scores" (requests x agents: the discounted chance,
 * forecast at that request, that the agent runs soon).
 *
 * Ours: retired leaves go by LRU, and not by how many workflows used them. A shared leaf is scored
 * for its last user alone. Where tools stand in for agents, each context is a workflow. */
#include "cache/contexts.h"

typedef struct {
    Contexts contexts;
    const int32_t *agent;
    const float *scores;
    int64_t agent_count, retire_us;
} Pbkv;

static Rank rank(void *pbkv, Run *run) {
    Pbkv *self = pbkv;
    const Session *session = session_of(&self->contexts, run->last_request);
    int64_t retires_us = session->released_us + self->retire_us;
    if (!owner_of(&self->contexts, run) || self->contexts.ranking.cache->now_us >= retires_us)
        return RANK_ABANDONED;
    const float *forecast = &self->scores[session->latest * self->agent_count];
    return (Rank){.key = forecast[self->agent[run->last_request]], .until_us = retires_us};
}

static void *create(Cache *cache) {
    Call *call = cache->call;
    int32_t requests = cache->prompts->count;
    Pbkv *self = contexts_create(cache, sizeof(Pbkv), rank);
    self->agent_count = call_length(call, "agent_scores") / MAX(requests, 1);
    self->scores = call_f32(call, "agent_scores", requests * self->agent_count);
    self->agent = call_i32(call, "agent", requests, 0, (int32_t)self->agent_count - 1);
    self->retire_us = (int64_t)(policy_parameter(cache, "retire_s", 0, 1e9) * 1e6);
    return self;
}

static void on_finish(void *self, int32_t request, Run *tip) {
    contexts_on_finish(self, request, tip);
    contexts_update_session(self, request);
}

const Policy policy_pbkv = {
    CONTEXT_HOOKS,
    .create = create,
    .on_request = contexts_on_request,
    .on_finish = on_finish,
};
