/* DualMap (arXiv 2602.06502): two hashes of a prefix give two candidates. The better cached one is
 * taken unless the prefill waiting there and the request's own take too much of the TTFT target;
 * then the one where they take less. A prefix with more traffic than a pair can take gets a longer
 * key.
 *
 * Ours: a hot key doubles in length, and hits are the true ones. Queued requests do not migrate
 * within a pair. */
#include "cluster/prefix_keys.h"
#include "cluster/routing.h"

/* Before this many uses, a share of the traffic says little. */
enum { MIN_HOT_USES = 8 };

struct Self {
    double prefix_tokens, ttft_share;
    PrefixKeys keys;
    int64_t routed;
};

static double ttft_s(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    return replica->prefill_s + own_prefill_s(cluster, job, replica);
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
    Replica *first = hashed(pool, key, NULL), *second = hashed(pool, key, first);
    Pool pair = {(Replica *[]){first, second}, 2};
    int32_t lead = reachable_tokens(cluster, job, first) - reachable_tokens(cluster, job, second);
    Replica *preferred = lead > 0 ? first : lead < 0 ? second : emptiest(cluster, pair);
    bool is_in_time =
        ttft_s(cluster, self, job, preferred) <= self->ttft_share * cluster->slo_ttft_s;
    return is_in_time ? preferred : cheapest(cluster, self, job, pair, ttft_s);
}

const Rule router_dualmap = {
    STATE_WITH(PARAMETER(prefix_tokens), PARAMETER(ttft_share)),
    .route = route,
};
