#include "cache/checkpoints.h"

#include <math.h>

#include "cache/extras.h"

static bool is_hybrid(const Cache *cache) {
    return cache->hybrid.recurrent_blocks > 0 || cache->hybrid.window_blocks > 0;
}

int64_t checkpoint_blocks(const Cache *cache, int32_t depth) {
    const Hybrid *hybrid = &cache->hybrid;
    double windowed = hybrid->window_ratio * MIN(hybrid->window_blocks, depth);
    return (int64_t)ceil(hybrid->recurrent_blocks + windowed);
}

/* The deepest run at or above `run` that ends in a checkpoint by `depth`; else the root. */
static Run *resume_point(Run *run, int32_t depth) {
    while (!run_is_root(run) && (!run->checkpoint || run->end > depth)) run = run->parent;
    return run;
}

int32_t checkpoints_match(const Cache *cache, int32_t request) {
    int32_t blocks;
    Run *found = cache_find(cache, request, &blocks);
    return is_hybrid(cache) ? resume_point(found, blocks)->end : blocks;
}

/* What its window shares with that of a prompt of `blocks` is counted there from now on. */
static void start_aging(Cache *cache, Run *run, int32_t blocks) {
    Extra *checkpoint = run->checkpoint;
    extras_follow_pin(cache, run, -1);
    checkpoint->goes_with_run = false;
    int64_t own = MIN(checkpoint->blocks, checkpoint_blocks(cache, blocks - run->end));
    cache->extra_blocks -= checkpoint->blocks - own;
    checkpoint->blocks = own;
    extra_use(cache, checkpoint);
}

int32_t checkpoints_resume(Cache *cache, Run *tip, int32_t blocks) {
    if (!is_hybrid(cache)) return tip->end;
    for (Run *run = tip; !run_is_root(run); run = run->parent)
        if (run->checkpoint && run->checkpoint->goes_with_run) start_aging(cache, run, blocks);
    Run *run = resume_point(tip, tip->end);
    if (run->checkpoint) extra_use(cache, run->checkpoint);
    return run->end;
}

void checkpoint_save(Cache *cache, int32_t request, int32_t depth, bool ends_prompt) {
    if (!is_hybrid(cache) || !depth || cache_match(cache, request) < depth) return;
    Run *run = cache_hold_prefix(cache, request, depth);
    int64_t blocks = checkpoint_blocks(cache, depth);
    bool is_kept = run->checkpoint && run->checkpoint->goes_with_run;
    if (!is_kept && blocks <= cache_available_blocks(cache)) {
        if (run->checkpoint) extra_remove(cache, run->checkpoint);
        cache_reserve(cache, blocks);
        cache_reserve(cache, -blocks);
        Extra *checkpoint = extra_add(cache, blocks, &run->checkpoint);
        checkpoint->is_checkpoint = true;
        if (ends_prompt) {
            list_remove(&checkpoint->link);
            list_init(&checkpoint->link);
            checkpoint->goes_with_run = true;
            extras_follow_pin(cache, run, +1);
        }
    }
    cache_unhold(cache, run);
}

int32_t checkpoints_serve(Cache *cache, int32_t request, int32_t whole_blocks) {
    if (!is_hybrid(cache)) return cache_serve(cache, request);
    Run *tip = cache_hold_prefix(cache, request, INT32_MAX);
    int32_t reused = checkpoints_resume(cache, tip, cache->prompts->blocks[request]);
    cache_unhold(cache, tip);
    int32_t matched = cache_serve(cache, request);
    checkpoint_save(cache, request, whole_blocks, true);
    if (matched > reused) checkpoint_save(cache, request, matched, false);
    return matched;
}
