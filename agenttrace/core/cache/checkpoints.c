#include "cache/checkpoints.h"

#include <math.h>

#include "cache/extras.h"
#include "cache/policy.h"

enum { BEFORE_ALL_ELSE = -1 };

int64_t checkpoint_blocks(const Cache *cache, int32_t depth) {
    if (!cache_is_hybrid(cache)) return 0;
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
    return cache_is_hybrid(cache) ? resume_point(found, blocks)->end : blocks;
}

static void tie_to_run(Cache *cache, Run *run) {
    if (run->keeps_checkpoint) return;
    list_remove(&run->checkpoint->link);
    list_init(&run->checkpoint->link);
    run->keeps_checkpoint = true;
    if (run->pins) extras_follow_pin(cache, run, +1);
}

static void let_age(Cache *cache, Run *run, int64_t order) {
    if (run->pins) extras_follow_pin(cache, run, -1);
    run->keeps_checkpoint = false;
    extra_age_from(cache, run->checkpoint, order);
}

/* What its window shares with that of a new prompt of `blocks` is counted there from now on. */
static void share_window(Cache *cache, const Run *run, int32_t blocks) {
    Extra *checkpoint = run->checkpoint;
    if (!checkpoint->ends_prompt) return;
    int64_t own = MIN(checkpoint->blocks, checkpoint_blocks(cache, blocks - run->end));
    cache->extra_blocks -= checkpoint->blocks - own;
    checkpoint->blocks = own;
    checkpoint->ends_prompt = false;
}

/* The order from which a checkpoint ages when a request passes it, unless the policy knows better.
 */
static int64_t order_when_passed(const Cache *cache, const Run *run, int64_t order) {
    if (!cache->policy->keeps_two_states) return order;
    return run->children > 1 ? cache->releases : BEFORE_ALL_ELSE;
}

void checkpoints_keep(Cache *cache, Run *tip, int32_t resumed_blocks) {
    if (!cache_is_hybrid(cache) || !cache->policy->keeps_two_states) return;
    for (Run *run = tip; !run_is_root(run); run = run->parent) {
        bool is_wanted = run->checkpoint && (run->end == resumed_blocks || run->children > 1);
        if (is_wanted && run->checkpoint->blocks <= cache_available_blocks(cache))
            tie_to_run(cache, run);
    }
}

int32_t checkpoints_resume(Cache *cache, Run *tip, int32_t blocks) {
    if (!cache_is_hybrid(cache)) return tip->end;
    for (Run *run = tip; !run_is_root(run); run = run->parent)
        if (run->keeps_checkpoint)
            let_age(cache, run, order_when_passed(cache, run, cache->releases));
    Run *run = resume_point(tip, tip->end);
    if (!run->checkpoint) return 0;
    let_age(cache, run, cache->releases);
    share_window(cache, run, blocks);
    return run->end;
}

int32_t checkpoints_load(Cache *cache, Run *tip, int32_t blocks, int32_t had_blocks) {
    if (!cache_is_hybrid(cache)) return tip->end;
    for (Run *run = tip; !run_is_root(run); run = run->parent)
        if (run->keeps_checkpoint)
            let_age(cache, run, order_when_passed(cache, run, run->last_use_order));
    Run *run = resume_point(tip, tip->end);
    if (!run->checkpoint) return 0;
    share_window(cache, run, blocks);
    if (run->end > had_blocks) tie_to_run(cache, run);
    checkpoints_keep(cache, tip, run->end);
    return run->end;
}

void checkpoint_release(Cache *cache, Run *tip) {
    if (!cache_is_hybrid(cache) || !cache->policy->evicts_oldest) return;
    Run *run = resume_point(tip, tip->end);
    if (!run->keeps_checkpoint || run->pins) return;
    let_age(cache, run, run->checkpoint->last_use_order);
    if (run->checkpoint->last_use_order <= cache->latest_victim_order)
        extra_remove(cache, run->checkpoint);
}

void checkpoint_hold(Cache *cache, Run *tip, int32_t depth) {
    if (!cache_is_hybrid(cache)) return;
    Run *run = resume_point(tip, depth);
    if (run->checkpoint) tie_to_run(cache, run);
}

void checkpoint_save(Cache *cache, int32_t request, int32_t depth, bool ends_prompt) {
    if (!cache_is_hybrid(cache) || !depth || cache_match(cache, request) < depth) return;
    Run *run = cache_hold_prefix(cache, request, depth);
    int64_t blocks = checkpoint_blocks(cache, depth);
    if (!run->keeps_checkpoint && blocks <= cache_available_blocks(cache)) {
        if (run->checkpoint) extra_remove(cache, run->checkpoint);
        cache_reserve(cache, blocks);
        cache_reserve(cache, -blocks);
        Extra *checkpoint = extra_add(cache, blocks, &run->checkpoint);
        checkpoint->is_checkpoint = true;
        checkpoint->ends_prompt = ends_prompt;
        if (ends_prompt || cache->policy->keeps_two_states) tie_to_run(cache, run);
    }
    cache_unhold(cache, run);
}
