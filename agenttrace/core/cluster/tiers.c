/* KV below the GPU. Each tier is a prefix cache under the run's eviction policy. A prompt is
 * written through to all of them when it leaves a replica, off the critical path. */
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

double tiers_load(Cluster *cluster, Job *job, int32_t *hit_blocks) {
    Replica *replica = job->replica;
    double ready_s = cluster->now_s;
    for (int32_t level = 0; level < cluster->tier_count; level++) {
        Tier *tier = &replica->tiers[level];
        int32_t blocks = checkpoints_match(tier->cache, job->request);
        if (blocks <= *hit_blocks) continue;
        int32_t from = tokens_in(cluster, job, *hit_blocks), to = tokens_in(cluster, job, blocks);
        int64_t missing = MAX(0, blocks - MAX(*hit_blocks, job->lease.matched_blocks));
        double bytes = (double)(missing + checkpoint_blocks(tier->cache, blocks)) *
                       block_bytes(cluster, replica);
        double wait_s = MAX(0, tier->channel.free_s - cluster->now_s);
        if (wait_s + channel_s(&tier->channel, bytes) >= prefill_s(replica, from, to)) continue;
        ready_s = channel_send(cluster, &tier->channel, bytes, ready_s);
        *cluster->outcome.loaded_bytes += bytes;
        if (!job->was_admitted) cluster->outcome.level_hit_tokens[1 + level] += to - from;
        *hit_blocks = blocks;
    }
    return ready_s;
}

void tiers_store(Cluster *cluster, Replica *replica, const Job *job) {
    int32_t request = job->request;
    for (int32_t level = 0; level < cluster->tier_count; level++) {
        Cache *cache = cache_at_now(cluster, replica->tiers[level].cache);
        int32_t had = checkpoints_serve(cache, request, job_whole_blocks(cluster, job));
        int32_t added = MAX(0, cache_match(cache, request) - had);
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
