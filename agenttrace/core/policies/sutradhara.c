/* Sutradhara (arXiv 2601.12967): evicts final responses, then tool outputs, then user queries, then
 * system prompts; by LRU within each kind.
 *
 * A block's kind is that of the turn which added it to its context. Reads, for each request,
 * "previous" (the context's request before it, or -1), "response_blocks" (how many of the blocks
 * that it adds are the last turn's final response) and "added_kind" (the kind of the rest).
 *
 * Inferring the kinds is ours. A context's whole first prompt counts as system prompt. */
#include "cache/ranking.h"

enum { RESPONSE, TOOL_OUTPUT, USER_QUERY, SYSTEM_PROMPT };

typedef struct {
    Ranking ranking;
    const int32_t *previous, *response_blocks, *added_kind;
} Sutradhara;

typedef struct {
    RankedRun ranked;
    int32_t kind;
} KindRun;

static int32_t *kind_of(Run *run) { return &((KindRun *)run->state)->kind; }

static Rank rank(void *self, Run *run) {
    (void)self;
    return (Rank){.key = *kind_of(run)};
}

static void *create(Cache *cache) {
    Call *call = cache->call;
    int32_t requests = cache->prompts->count;
    Sutradhara *self = ranking_create(cache, sizeof(Sutradhara), rank);
    ranking_retire_silent(&self->ranking);
    self->previous = call_i32(call, "previous", requests, -1, requests - 1);
    self->response_blocks = call_i32(call, "response_blocks", requests, 0, INT32_MAX);
    self->added_kind = call_i32(call, "added_kind", requests, RESPONSE, SYSTEM_PROMPT);
    for (int32_t request = 0; request < requests; request++)
        if (self->previous[request] >= request) call_fail(call, "previous is not earlier");
    return self;
}

static int32_t common_blocks(const Prompts *prompts, int32_t one, int32_t other) {
    Path a, b;
    prompts_path(prompts, one, &a);
    prompts_path(prompts, other, &b);
    int32_t blocks = 0;
    for (int32_t level = 0; level < MIN(a.levels, b.levels) && a.chain[level] == b.chain[level];
         level++) {
        blocks = MIN(a.end[level], b.end[level]);
        if (a.end[level] != b.end[level]) break;
    }
    return blocks;
}

/* Gives this kind to the blocks of `run` from `depth` on, and returns the run above them, if any.
 */
static Run *label_from(Cache *cache, Run *run, int64_t depth, int32_t kind) {
    if (!run || depth >= run->end) return run;
    *kind_of(run) = kind;
    return depth > run->start ? cache_run_ending_at(cache, run, (int32_t)depth) : NULL;
}

static void on_insert(void *sutradhara, Run *run, int32_t request) {
    Sutradhara *self = sutradhara;
    Cache *cache = self->ranking.cache;
    for (int32_t turn = request; run; turn = self->previous[turn]) {
        int32_t before = self->previous[turn];
        int64_t kept = before < 0 ? 0 : common_blocks(cache->prompts, turn, before);
        run = label_from(cache, run, kept + self->response_blocks[turn], self->added_kind[turn]);
        run = label_from(cache, run, kept, RESPONSE);
    }
}

static bool merge(void *self, Run *upper, Run *lower) {
    (void)self;
    return *kind_of(upper) == *kind_of(lower);
}

const Policy policy_sutradhara = {
    RANKING_HOOKS,  .run_state_bytes = sizeof(KindRun), .create = create, .on_insert = on_insert,
    .merge = merge,
};
