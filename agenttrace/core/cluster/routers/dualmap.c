/* DualMap (arXiv 2602.06502): two hashes of a prefix give two candidates. The better cached one is
 * taken unless it would miss the TTFT target, and then the one with less prefill waiting. A prefix
 * with more traffic than a pair can take gets a longer key. */
#include "cluster/prefix_keys.h"
#include "cluster/routing.h"

/* Before this many uses, a share of the traffic says little. */
enum { MIN_HOT_USES = 8 };

struct Self {
    double prefix_tokens;
    PrefixKeys keys;
    int64_t routed;
};

static double cost(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    return replica->prefill_s;
}

static Replica *route(Cluster *cluster, Self *self, Job *job, Pool pool) {
    if (pool.count == 1) return pool.replicas[0];
    self->routed++;
    PrefixKey prefix;
    for (double tokens = fmax(self->prefix_tokens, cluster->block_size);; tokens *= 2) {
        prefix = prefix_key(cluster, &self->keys, job, tokens);
        bool is_hot =
            prefix.uses >= MIN_HOT_USES && (int64_t)prefix.uses * pool.count > 2 * self->routed;
        if (!is_hot || prefix.depth == job->prompt_blocks) break;
    }
    uint64_t key = mix_bits(cluster->seed) + (uint64_t)prefix.key;
    Replica *first = hashed(pool, key, NULL), *pair[] = {first, hashed(pool, key, first)};
    Replica *lighter = cheapest(cluster, self, job, (Pool){pair, 2}, cost);
    Replica *other = pair[lighter == first];
    bool other_is_better =
        cached_tokens(cluster, job, other) > cached_tokens(cluster, job, lighter);
    bool is_in_time = other->prefill_s <= cluster->slo_ttft_s;
    return other_is_better && is_in_time ? other : lighter;
}

const Rule router_dualmap = {STATE_WITH(PARAMETER(prefix_tokens)), .route = route};
