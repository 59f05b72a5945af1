/* Who has a replica's blocks: running jobs by leases, and idle threads by holds. */
#include "cache/checkpoints.h"
#include "cache/extras.h"
#include "cluster/rule.h"

Cache *cache_at_now(const Cluster *cluster, Cache *cache) {
    cache->now_us = (int64_t)(cluster->now_s * 1e6 + 0.5);
    return cache;
}

/* A recurrent state is overwritten by each step, so its checkpoint is a copy. A window's checkpoint
 * is the window itself. */
int64_t job_state_blocks(const Job *job, const Cache *cache) {
    return checkpoint_blocks(cache, job->prompt_blocks) + checkpoint_blocks(cache, 0);
}

/* What the job would take out of the available blocks: all but those that are pinned already. */
int64_t job_missing_blocks(const Cluster *cluster, const Job *job, const Replica *replica) {
    int32_t matched;
    const Run *run = cache_find(replica->cache, job->request, &matched);
    while (!run_is_root(run) && !run->pins) run = run->parent;
    /* A job that is being transferred feeds its first token only in a later step. */
    int32_t tokens = job->source.replica ? job->input_tokens : job_tokens(job);
    return blocks_for(cluster, job, tokens) + job_state_blocks(job, replica->cache) -
           MIN(matched, run->end);
}

int32_t lease_open(Cluster *cluster, Job *job) {
    Replica *replica = job->replica;
    Cache *cache = cache_at_now(cluster, replica->cache);
    Run *tip = cache_pin(cache, job->request);
    job->leased_s = cluster->now_s;
    if (job->thread->held_on == replica) hold_end(cluster, job->thread);
    int32_t tokens = job->source.replica ? job->input_tokens : job_tokens(job);
    Lease *lease = &job->lease;
    *lease = (Lease){
        .replica = replica,
        .tip = tip,
        .blocks = blocks_for(cluster, job, tokens),
        .reused_blocks = checkpoints_resume(cache, tip, job->prompt_blocks),
        .matched_blocks = tip->end,
        .state_blocks = job_state_blocks(job, cache),
    };
    /* What cannot be reused is computed into new blocks, and the old ones are left to age. */
    if (lease->reused_blocks < tip->end)
        extra_age_from(cache, extra_add(cache, tip->end - lease->reused_blocks, NULL),
                       tip->last_use_order);
    int32_t reply_blocks = job->kept_reply ? (int32_t)job->kept_reply->blocks : 0;
    if (job->kept_reply) extra_remove(cache, job->kept_reply);
    cache_reserve(cache, lease->blocks - tip->end + lease->state_blocks);
    checkpoints_keep(cache, tip, lease->reused_blocks);
    replica->queued_blocks -= blocks_for(cluster, job, job_tokens(job));
    bool can_skip_reply = !lease->state_blocks && tip->end == job->prompt_blocks;
    return can_skip_reply ? reply_blocks : 0;
}

/* The checkpoint at the prompt's end takes the room that was reserved for it. */
static void save_checkpoints(Cluster *cluster, const Job *job, Lease *lease) {
    Cache *cache = lease->replica->cache;
    /* Windowed layers keep a whole chunk while it is computed, which has evicted as much. */
    int32_t chunk_blocks = MIN(job->prompt_blocks - lease->reused_blocks,
                               lease->replica->step_tokens / cluster->block_size);
    int64_t passing =
        MIN((int64_t)(cache->hybrid.window_ratio * chunk_blocks), cache_available_blocks(cache));
    cache_reserve(cache, passing);
    int64_t blocks = checkpoint_blocks(cache, job->prompt_blocks);
    cache_reserve(cache, -passing - blocks);
    lease->state_blocks -= blocks;
    lease->has_saved = true;
    for (int32_t level = -1; level < cluster->tier_count; level++) {
        Cache *each = level < 0 ? cache : lease->replica->tiers[level].cache;
        checkpoint_save(each, job->request, job_whole_blocks(cluster, job), true);
        /* A tier keeps this one too for as long as its blocks. */
        if (lease->matched_blocks > lease->reused_blocks)
            checkpoint_save(each, job->request, lease->matched_blocks, each != cache);
    }
}

/* Makes the prompt hittable up to `blocks`, in room that was reserved. */
void lease_publish(Cluster *cluster, const Job *job, Lease *lease, int32_t blocks) {
    Cache *cache = cache_at_now(cluster, lease->replica->cache);
    int32_t added = MIN(blocks, job->prompt_blocks) - lease->tip->end;
    if (added > 0) {
        cache_reserve(cache, -added);
        lease->tip = cache_allocate(cache, job->request, lease->tip, blocks);
        lease->replica->blocked_until_s = 0;
    }
    tiers_store(cluster, lease, job->request, MIN(blocks, job->prompt_blocks));
    if (lease->state_blocks && !lease->has_saved && blocks >= job->prompt_blocks)
        save_checkpoints(cluster, job, lease);
}

/* vLLM caches every full block, a reply's too. No logged prompt hits those, so they only take room
 * until they age out, unless the job itself comes back for them after a preemption. */
static void keep_reply(Cluster *cluster, Job *job, const Lease *lease) {
    int32_t computed_tokens = job->is_prefilling ? job->computed_tokens : job_tokens(job) - 1;
    int32_t blocks = MIN(computed_tokens / cluster->block_size, lease->blocks) - lease->tip->end;
    bool comes_back = job->generated_tokens < job->output_tokens;
    if (blocks > 0) extra_add(lease->replica->cache, blocks, comes_back ? &job->kept_reply : NULL);
}

void lease_close(Cluster *cluster, Job *job, Lease *lease) {
    Cache *cache = cache_at_now(cluster, lease->replica->cache);
    cache_reserve(cache, lease->tip->end - lease->blocks - lease->state_blocks);
    if (lease == &job->lease) keep_reply(cluster, job, lease);
    cache_release(cache, job->request, lease->tip);
    checkpoint_release(cache, lease->tip);
    tiers_store(cluster, lease, job->request, 0);
    lease->replica->blocked_until_s = 0;
    *lease = (Lease){0};
}

void prefiller_on_finish(Cluster *cluster, Replica *prefiller, const Job *job) {
    cache_finish(cache_at_now(cluster, prefiller->cache), job->request);
    for (int32_t level = 0; level < cluster->tier_count; level++) {
        Cache *tier = prefiller->tiers[level].cache;
        /* The decoder stores the prompt in a shared tier itself. */
        if (tier != job->replica->tiers[level].cache)
            cache_finish(cache_at_now(cluster, tier), job->request);
    }
}

void hold_begin(Cluster *cluster, RuleKind holder, Replica *replica, int32_t request,
                double until_s) {
    Thread *thread = &cluster->threads[cluster->trace.thread[request]];
    int32_t matched;
    Run *tip = cache_find(replica->cache, request, &matched);
    /* The new pins come first, so that blocks in both holds are never loose. */
    cache_hold(cache_at_now(cluster, replica->cache), tip);
    checkpoint_hold(replica->cache, tip, matched);
    hold_end(cluster, thread);
    if (!matched) return;
    thread->held = tip;
    thread->held_on = replica;
    thread->held_for = &cluster->sessions[cluster->trace.session[request]];
    waiting_rerank(&thread->held_for->contenders);
    thread->holder = &cluster->rules[holder];
    list_append(&replica->holds, &thread->among_holds);
    if (until_s < INFINITY)
        thread->hold_end_event = cluster_schedule(cluster, EVENT_HOLD_END, until_s, thread);
}

void hold_end(Cluster *cluster, Thread *thread) {
    Replica *replica = thread->held_on;
    if (!replica) return;
    cache_unhold(cache_at_now(cluster, replica->cache), thread->held);
    list_remove(&thread->among_holds);
    waiting_rerank(&thread->held_for->contenders);
    thread->held = NULL;
    thread->held_on = NULL;
    thread->hold_end_event = 0;
    if (replica->waiting_count) replica_wake(cluster, replica);
}

bool holds_give_way(Cluster *cluster, Replica *replica, Job *waiting) {
    Thread *cheapest = NULL;
    double least = 0;
    for (Link *link = replica->holds.next; link != &replica->holds; link = link->next) {
        Thread *thread = LIST_ITEM(link, Thread, among_holds);
        const Rule *rule = thread->holder->rule;
        Self *self = thread->holder->self;
        if (waiting && (thread == waiting->thread || !rule->hold_yields ||
                        !rule->hold_yields(cluster, self, thread, waiting)))
            continue;
        double worth = rule->hold_worth(cluster, self, thread);
        if (!cheapest || worth < least) cheapest = thread, least = worth;
    }
    if (cheapest) hold_end(cluster, cheapest);
    return cheapest;
}
