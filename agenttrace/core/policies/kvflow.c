/* KVFlow (arXiv 2507.07400): evicts the agent that is the most steps from running again in its
 * session. Blocks that their context has moved past, the varying ends of prompts, go first.
 *
 * Logs declare no graph, so steps are expected ones, up to a horizon, in a Markov chain of the
 * hand-overs between agents seen so far. Reads "agent", a request's agent. */
#include "cache/contexts.h"

enum { MAX_AGENTS = 32, REFIT_TRANSITIONS = 256 };

typedef struct {
    Contexts contexts;
    const int32_t *agent;
    int32_t agent_count, horizon;
    int64_t transition_count;
    double transitions[MAX_AGENTS][MAX_AGENTS], steps[MAX_AGENTS][MAX_AGENTS]; /* [from][to] */
} Kvflow;

static Rank rank(void *kvflow, Run *run) {
    Kvflow *self = kvflow;
    if (!owner_of(&self->contexts, run)) return RANK_ABANDONED;
    int32_t running = self->agent[session_of(&self->contexts, run->last_request)->latest];
    return (Rank){.key = -self->steps[running][self->agent[run->last_request]]};
}

static void *create(Cache *cache) {
    Kvflow *self = contexts_create(cache, sizeof(Kvflow), rank);
    self->agent = call_i32(cache->call, "agent", cache->prompts->count, 0, MAX_AGENTS - 1);
    self->horizon = (int32_t)policy_parameter(cache, "horizon", 1, 1000);
    for (int from = 0; from < MAX_AGENTS; from++)
        for (int to = 0; to < MAX_AGENTS; to++) self->steps[from][to] = self->horizon;
    return self;
}

/* After round n, `steps` is the expectation of min(steps to `target`, n). */
static void refit(Kvflow *self, int32_t target) {
    double steps[MAX_AGENTS] = {0}, next[MAX_AGENTS];
    for (int32_t round = 1; round <= self->horizon; round++) {
        for (int32_t from = 0; from < self->agent_count; from++) {
            double total = 0, further = 0;
            for (int32_t to = 0; to < self->agent_count; to++) {
                total += self->transitions[from][to];
                if (to != target) further += self->transitions[from][to] * steps[to];
            }
            next[from] = total > 0 ? 1 + further / total : round;
        }
        for (int32_t from = 0; from < self->agent_count; from++) steps[from] = next[from];
    }
    for (int32_t from = 0; from < self->agent_count; from++)
        self->steps[from][target] = steps[from];
}

static void on_finish(void *kvflow, int32_t request, Run *tip) {
    Kvflow *self = kvflow;
    int32_t previous = session_of(&self->contexts, request)->latest;
    contexts_on_finish(self, request, tip);
    self->agent_count = MAX(self->agent_count, self->agent[request] + 1);
    if (previous < 0 || previous == request) return;
    self->transitions[self->agent[previous]][self->agent[request]]++;
    if (++self->transition_count < REFIT_TRANSITIONS ||
        self->transition_count % REFIT_TRANSITIONS == 0) {
        for (int32_t target = 0; target < self->agent_count; target++) refit(self, target);
        ranking_update_all(&self->contexts.ranking);
    } else if (self->agent[previous] != self->agent[request]) {
        contexts_update_session(&self->contexts, request);
    }
}

const Policy policy_kvflow = {
    CONTEXT_HOOKS,
    .create = create,
    .on_request = contexts_on_request,
    .on_finish = on_finish,
};
