/* KV below the GPU, as vLLM's OffloadingConnector keeps it. Each tier is a prefix cache under the
 * run's eviction policy. A prompt is written to all of them once it is computed, off the critical
 * path. It counts as used when its request is admitted and when that leaves, but it is not pinned
 * in between, and what a tier drops meanwhile is not written again. SGLang's host tier does pin it.
 */
#include "cache/checkpoints.h"
#include "cluster/cluster.h"
#include "cluster/memory.h"

static double block_bytes(const Cluster *cluster, const Replica *replica) {
    return cluster->block_size * replica->kv_bytes_per_token;
}

double channel_send(Cluster *cluster, Channel *channel, double bytes, double from_s) {
    channel->free_s = MAX(cluster->now_s, channel->free_s) + bytes / channel->bytes_per_s;
    return MAX(from_s, channel->free_s + channel->latency_s);
}

/* An engine loads whatever it finds, even where computing it again would be quicker. A
 * decoder loads nothing, since its prefill replica sends it all. */
double tiers_load(Cluster *cluster, Job *job) {
    Lease *lease = &job->lease;
    double ready_s = cluster->now_s;
    for (int32_t level = 0; level < cluster->tier_count; level++) {
        Tier *tier = &job->replica->tiers[level];
        Run *tip = cache_pin(cache_at_now(cluster, tier->cache), job->request);
        int32_t had = job->source.replica ? job->prompt_blocks : lease->reused_blocks;
        int32_t blocks = checkpoints_load(tier->cache, tip, job->prompt_blocks, had);
        lease->matched_blocks = MAX(lease->matched_blocks, tip->end);
        if (tier->keeps_running) cache_hold(tier->cache, lease->host_tip = tip);
        cache_release(tier->cache, job->request, tip);
        if (blocks <= had) continue;
        double bytes = (double)(blocks - had + checkpoint_blocks(tier->cache, blocks)) *
                       block_bytes(cluster, job->replica);
        ready_s = channel_send(cluster, &tier->channel, bytes, ready_s);
        *cluster->outcome.loaded_bytes += bytes;
        if (!job->was_admitted)
            cluster->outcome.level_hit_tokens[1 + level] +=
                tokens_in(cluster, job, blocks) - tokens_in(cluster, job, had);
        lease->reused_blocks = blocks;
    }
    return ready_s;
}

void tiers_store(Cluster *cluster, Lease *lease, int32_t request, int32_t blocks) {
    Replica *replica = lease->replica;
    for (int32_t level = 0; level < cluster->tier_count; level++) {
        Cache *cache = cache_at_now(cluster, replica->tiers[level].cache);
        Run *tip = cache_hold_prefix(cache, request, INT32_MAX);
        int32_t had = tip->end;
        if (had < blocks) tip = cache_fill(cache, request, tip, blocks);
        int32_t added = tip->end - had;
        if (replica->tiers[level].keeps_running) {
            cache_unhold(cache, lease->host_tip);
            lease->host_tip = blocks ? tip : cache->root;
            cache_hold(cache, lease->host_tip);
        }
        cache_release(cache, request, tip);
        *cluster->outcome.stored_bytes += added * block_bytes(cluster, replica);
    }
}

/* The blocks take their room at once; a request that comes before they do waits for the rest. */
int32_t tiers_prefetch(Cluster *cluster, Thread *thread, int64_t max_blocks) {
    Replica *replica = thread->replica;
    int32_t request = thread->last_request;
    if (request < 0 || thread->in_flight) return 0;
    Cache *cache = cache_at_now(cluster, replica->cache);
    int32_t had = cache_match(cache, request);
    for (int32_t level = 0; level < cluster->tier_count; level++) {
        Tier *tier = &replica->tiers[level];
        int64_t added = MIN(cache_match(tier->cache, request) - had, max_blocks);
        added = MIN(added, cache_available_blocks(cache) - had);
        if (added <= 0) continue;
        Run *tip = cache_pin(cache, request);
        added = MIN(added, cache_available_blocks(cache)); /* the pin may have taken a checkpoint */
        cache_release(cache, request, cache_allocate(cache, request, tip, had + (int32_t)added));
        checkpoint_save(cache, request, checkpoints_match(tier->cache, request), true);
        double bytes = (double)added * block_bytes(cluster, replica);
        thread->prefetched_s = channel_send(cluster, &tier->channel, bytes, cluster->now_s);
        *cluster->outcome.prefetched_bytes += bytes;
        return (int32_t)added;
    }
    return 0;
}
