/* What rules read of a replica, and the choices that many routers share. */
#ifndef AGENTTRACE_ROUTING_H
#define AGENTTRACE_ROUTING_H

#include "cluster/rule.h"

/* The lowest cost; on ties the fewest requests, then the longest unchosen. A cost of INFINITY
 * rules a replica out, and NULL comes back if all are. */
Replica *cheapest(Cluster *cluster, Self *self, const Job *job, Pool pool, Score *cost);
Replica *least_loaded(Pool pool);
/* The fewest blocks in use or queued for, as a share of capacity. */
Replica *emptiest(Cluster *cluster, Pool pool);
/* The longest cached prefix on the GPU. */
Replica *best_cached(Cluster *cluster, const Job *job, Pool pool);
/* The earliest expected first token. */
Replica *soonest(Cluster *cluster, const Job *job, Pool pool);
/* The decode replica that finished the thread's last request, if it can serve this one. */
Replica *last_decoder(const Cluster *cluster, const Job *job);
/* Rendezvous hashing: a key keeps its replica for as long as that is in the pool. */
Replica *hashed(Pool pool, uint64_t key, const Replica *except);
/* `replica` if it is in the pool, else NULL. */
Replica *if_in(Pool pool, Replica *replica);
double mean_requests(Pool pool);

/* An empty LRU tree of `tokens` for each replica, in which a router notes what it has sent there.
 * It never learns of the replica's evictions. */
Cache **prompt_records(Cluster *cluster, double tokens);

/* The job's prefix on the replica's GPU. Only for the job that is being routed. */
int32_t cached_tokens(Cluster *cluster, const Job *job, Replica *replica);
int32_t tier_tokens(const Cluster *cluster, const Job *job, const Tier *tier);
/* The same on the GPU or in any tier under it. */
int32_t reachable_tokens(Cluster *cluster, const Job *job, Replica *replica);
/* The job's own time to first token there: loading what tiers have, and computing the rest. */
double own_prefill_s(Cluster *cluster, const Job *job, Replica *replica);
/* With the network, activation and the prefills ahead of it. */
double expected_ttft_s(Cluster *cluster, const Job *job, Replica *replica);
/* Alone on the replica, from the hit that it was routed with to its expected last token. */
double standalone_s(const Job *job, const Replica *replica);

static inline int64_t used_blocks(const Replica *replica) {
    int64_t used = replica->cache->pinned_blocks + replica->cache->reserved_blocks, running = 0;
    if (!replica->hides_holds || list_is_empty(&replica->holds)) return used;
    /* A prefix that running jobs share is counted for each, which is a little too much. */
    for (int32_t place = 0; place < replica->running_count; place++)
        running += replica->running[place]->lease.tip->end;
    return MIN(used, running + replica->cache->reserved_blocks);
}

/* As an engine reports it: cached blocks that could be evicted count as free. */
static inline double kv_usage(const Replica *replica) {
    return (double)used_blocks(replica) / (double)replica->cache->capacity_blocks;
}

/* With what its queue will need; can pass 1. */
static inline double kv_demand(const Replica *replica) {
    return (double)(used_blocks(replica) + replica->queued_blocks) /
           (double)replica->cache->capacity_blocks;
}

static inline double capacity_tokens(const Cluster *cluster, const Replica *replica) {
    return (double)replica->cache->capacity_blocks * cluster->block_size;
}

static inline double free_tokens(const Cluster *cluster, const Replica *replica) {
    return (1 - kv_demand(replica)) * capacity_tokens(cluster, replica);
}

static inline double decode_step_s(const Replica *replica, double jobs, double context_tokens) {
    return batch_s(&replica->cost, (Batch){.decodes = jobs, .context_tokens = context_tokens});
}

/* A decode step of all that the replica has, and the job too. */
static inline double expected_tpot_s(const Job *job, const Replica *replica) {
    return decode_step_s(replica, replica->requests + 1,
                         (double)replica->context_tokens + job->input_tokens);
}

/* The work that it has been given, if each request were decoded alone. */
static inline double backlog_s(const Replica *replica) {
    double mean_context = (double)replica->context_tokens / MAX(1, replica->requests);
    return replica->prefill_s + replica->expected_output * decode_step_s(replica, 1, mean_context);
}

/* How long until it can compute, for a replica with this many requests before the new one. */
static inline double activation_wait_s(const Cluster *cluster, const Replica *replica,
                                       int32_t requests) {
    if (requests) return MAX(0, replica->awake_s - cluster->now_s);
    bool is_asleep = cluster->now_s - replica->idle_since_s > replica->sleep_after_s;
    return is_asleep ? replica->activation_s : 0;
}

#endif
