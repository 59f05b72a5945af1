/* SAGA's workflow-aware LRU (arXiv 2605.00528): evicts the leaf with the highest weighted sum of
 * idle time, chance of no reuse and size, first among those whose time to live has passed.
 *
 * A step of the workflow is a class: the tool that a request called. The chance of reuse is that of
 * another step, times the share of the next prompt that is cached already. Idle time and size are
 * relative to the largest among the leaves, so every choice looks at them all.
 *
 * The time to live is half the 95th percentile of the step's gaps. Ours: the classes; size is the
 * prompt's length; chances and gaps are learned as it runs, from the first request and with no
 * floor on confidence; and nothing is prefetched or pinned during a tool call. */
#include "cache/returns.h"

static const double DEVIATIONS_TO_P95 = 1.645;
/* Memory pressure shortens the time to live, by half in a full cache: the only one that evicts. */
static const double TTL_SHARE_WHEN_FULL = 0.5;

/* As they stood when the context's latest request finished. */
typedef struct {
    double reuse, ttl_us;
} Estimates;

typedef struct {
    Contexts contexts;
    Returns returns;
    Estimates *of_thread;
    double idle_weight, reuse_weight, size_weight, max_ttl_s;
} Saga;

/* Leaves are kept in the ranking's heap by recency alone. */
static Rank rank(void *self, Run *run) {
    (void)self, (void)run;
    return (Rank){.key = 0};
}

static void *create(Cache *cache) {
    Saga *self = contexts_create(cache, sizeof(Saga), rank);
    returns_init(&self->returns, cache);
    self->of_thread = call_alloc(cache->call, self->contexts.thread_count, sizeof(Estimates));
    self->idle_weight = policy_parameter(cache, "idle_weight", 0, 1);
    self->reuse_weight = policy_parameter(cache, "reuse_weight", 0, 1);
    self->size_weight = policy_parameter(cache, "size_weight", 0, 1);
    self->max_ttl_s = policy_parameter(cache, "max_ttl_s", 0, 1e9);
    return self;
}

static void on_request(void *saga, int32_t request) {
    Saga *self = saga;
    returns_note(&self->returns, &self->contexts, request);
    contexts_on_request(self, request);
}

static Estimates estimate(const Saga *self, int32_t request) {
    int32_t class = self->returns.class[request];
    double share = returns_share(&self->returns, class);
    double blocks = MAX(1, self->contexts.ranking.cache->prompts->blocks[request]);
    double p95_s = returns_gap_quantile_s(&self->returns.of_class[class], DEVIATIONS_TO_P95);
    return (Estimates){
        .reuse = share * blocks / (blocks + returns_added_blocks(&self->returns, class)),
        .ttl_us = MIN(self->max_ttl_s, p95_s * TTL_SHARE_WHEN_FULL) * 1e6,
    };
}

static void on_finish(void *saga, int32_t request, Run *tip) {
    Saga *self = saga;
    if (context_of(&self->contexts, request)->latest == request)
        self->of_thread[self->contexts.thread[request]] = estimate(self, request);
    returns_on_finish(self, request, tip);
}

static Victim choose_victim(void *saga, int64_t needed_blocks) {
    (void)needed_blocks;
    Saga *self = saga;
    const Cache *cache = self->contexts.ranking.cache;
    const RunHeap *leaves = &self->contexts.ranking.leaves;
    int32_t most_blocks = 1;
    for (int32_t i = 0; i < leaves->count; i++)
        most_blocks =
            MAX(most_blocks, cache->prompts->blocks[leaves->entries[i].run->last_request]);
    int64_t longest_idle_us = MAX(1, cache->now_us - run_heap_top(leaves)->last_use_us);
    double per_idle_us = self->idle_weight / (double)longest_idle_us;
    double per_block = self->size_weight / most_blocks;

    Run *victim = NULL;
    double highest = 0;
    for (int32_t i = 0; i < leaves->count; i++) {
        Run *run = leaves->entries[i].run;
        Estimates own = {0, 0};
        if (owner_of(&self->contexts, run))
            own = self->of_thread[self->contexts.thread[run->last_request]];
        double idle_us = (double)(cache->now_us - run->last_use_us);
        double score = per_idle_us * idle_us + self->reuse_weight * (1 - own.reuse) +
                       per_block * cache->prompts->blocks[run->last_request];
        if (idle_us >= own.ttl_us) score += 4; /* more than the three terms together */
        if (!victim || score > highest ||
            (score == highest && run->last_use_order < victim->last_use_order))
            victim = run, highest = score;
    }
    return whole_run(victim);
}

const Policy policy_saga = {
    CONTEXT_LEAF_HOOKS,
    .run_state_bytes = sizeof(RankedRun),
    .create = create,
    .choose_victim = choose_victim,
    .on_request = on_request,
    .on_finish = on_finish,
    .merge = policy_always_merge,
};
