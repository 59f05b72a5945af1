/* Tail-optimized LRU (arXiv 2510.15152). A conversation needs only its first history + next
 * prompt - threshold tokens cached for its next prefill to stay under the threshold, so blocks
 * past those go first. A block's history is the longest prompt that has used it.
 *
 * It trades hit rate for a shorter tail of latency. The defaults are ours, and so is retiring:
 * SGLang's is retire_s=0. */
#include "cache/ranking.h"

typedef struct {
    Ranking ranking;
    int32_t spare_blocks;
} Tlru;

typedef struct {
    RankedRun ranked;
    int32_t history_blocks;
} TlruRun;

static int32_t *history_of(Run *run) { return &((TlruRun *)run->state)->history_blocks; }

static Rank rank(void *self, Run *run) {
    int32_t needed_blocks = *history_of(run) - ((Tlru *)self)->spare_blocks;
    return run->end > needed_blocks ? (Rank){.key = 0, .from_depth = needed_blocks}
                                    : (Rank){.key = 1};
}

static void *create(Cache *cache) {
    Tlru *self = ranking_create(cache, sizeof(Tlru), rank);
    ranking_retire_silent(&self->ranking);
    double spare_tokens = policy_parameter(cache, "threshold_tokens", 0, 1e9) -
                          policy_parameter(cache, "next_prompt_tokens", 0, 1e9);
    int64_t block_tokens = call_integer(cache->call, "block_tokens", 1, INT32_MAX);
    self->spare_blocks = (int32_t)((int64_t)MAX(spare_tokens, 0) / block_tokens);
    return self;
}

static void note_history(void *self, Run *run, int32_t request) {
    int32_t blocks = ((Ranking *)self)->cache->prompts->blocks[request];
    *history_of(run) = MAX(*history_of(run), blocks);
}

static bool merge(void *self, Run *upper, Run *lower) {
    (void)self;
    return *history_of(upper) == *history_of(lower);
}

const Policy policy_tlru = {
    RANKING_HOOKS,          .run_state_bytes = sizeof(TlruRun), .create = create,
    .on_hit = note_history, .on_insert = note_history,          .merge = merge,
};
