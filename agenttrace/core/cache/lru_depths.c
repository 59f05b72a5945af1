/* Mattson's stack distances on runs of blocks: LRU's hits at every capacity, in one pass.
 *
 * LRU's stack holds blocks by their last user, latest first, and then by depth. So a stretch of a
 * prompt that one earlier request used last lies in the stack as one piece, under the blocks of all
 * later requests. A Fenwick tree over requests counts those.
 *
 * Returns, for each such stretch from the prompt "first_scored" on, the capacities in tokens at
 * which it starts to hit ("starts_at") and at which all its tokens do ("whole_at"). */
#include "prefixes/prompts.h"

#define MAX_STACKED_TOKENS ((int64_t)1 << 60)

static void add_blocks(int64_t *tree, int32_t count, int32_t user, int64_t blocks) {
    for (int64_t node = (int64_t)user + 1; node <= count; node += node & -node)
        tree[node] += blocks;
}

static int64_t blocks_up_to(const int64_t *tree, int32_t user) {
    int64_t blocks = 0;
    for (int32_t node = user + 1; node > 0; node &= node - 1) blocks += tree[node];
    return blocks;
}

void routine_lru_depths(Call *call) {
    Prompts prompts = prompts_read(call);
    const int64_t *input_tokens = call_i64(call, "input_tokens", prompts.count, 0, INT64_MAX);
    int64_t block_tokens = call_integer(call, "block_tokens", 1, 1 << 20);
    int64_t first_scored = call_integer(call, "first_scored", 0, prompts.count);
    Uses uses = prompts_find_uses(call, &prompts, false);
    int64_t unscored = uses.first[first_scored], stacked = 0;
    int64_t *tree = call_alloc(call, (int64_t)prompts.count + 1, sizeof(int64_t));
    int64_t *starts_at = call_result_i64(call, "starts_at", uses.first[prompts.count] - unscored);
    int64_t *whole_at = call_result_i64(call, "whole_at", uses.first[prompts.count] - unscored);

    for (int32_t prompt = 0; prompt < prompts.count; prompt++) {
        if (prompt % POLL_INTERVAL == POLL_INTERVAL - 1) call_poll(call);
        if (stacked > MAX_STACKED_TOKENS / block_tokens)
            call_refuse(call, "the trace is too large");
        int64_t first = uses.first[prompt], stop = uses.first[prompt + 1], earlier_tokens = 0;
        for (int64_t entry = MAX(first, unscored); entry < stop; entry++) {
            int64_t above = (stacked - blocks_up_to(tree, uses.user[entry])) * block_tokens;
            int64_t tokens = MIN(uses.end[entry] * block_tokens, input_tokens[prompt]);
            starts_at[entry - unscored] = above;
            whole_at[entry - unscored] = above + tokens - earlier_tokens;
            earlier_tokens = tokens;
        }
        int32_t reused = 0;
        for (int64_t entry = first; entry < stop; reused = uses.end[entry++])
            add_blocks(tree, prompts.count, uses.user[entry], reused - uses.end[entry]);
        add_blocks(tree, prompts.count, prompt, prompts.blocks[prompt]);
        stacked += prompts.blocks[prompt] - reused;
    }
    /* Results are copied on the way out, which is when memory peaks. */
    call_free(call, tree);
    call_free(call, uses.first);
    call_free(call, uses.end);
    call_free(call, uses.user);
}
