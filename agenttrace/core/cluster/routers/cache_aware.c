/* SGLang's and vLLM's cache_aware. It matches prompts against its own record of what it sent
 * where, so it does not learn of evictions.
 *
 * Ours: the record is trimmed continuously, and blocks are matched in place of characters. */
#include "cluster/routing.h"

struct Self {
    double match_threshold, balance_requests, balance_ratio, tree_tokens;
    Cache **sent;
};

static void create(Cluster *cluster, Self *self) {
    self->sent = prompt_records(cluster, self->tree_tokens);
}

static double cost(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    int32_t blocks = cache_match(self->sent[replica->index], job->request);
    double share = (double)tokens_in(cluster, job, blocks) / job->input_tokens;
    return share > self->match_threshold ? -share : INFINITY;
}

static Replica *route(Cluster *cluster, Self *self, Job *job, Pool pool) {
    Replica *idlest = least_loaded(pool);
    int32_t fewest = idlest->requests, most = 0;
    for (int32_t i = 0; i < pool.count; i++) most = MAX(most, pool.replicas[i]->requests);
    if (most - fewest > self->balance_requests && most > self->balance_ratio * fewest)
        return idlest;
    Replica *matched = cheapest(cluster, self, job, pool, cost);
    return matched ? matched : idlest;
}

static void on_dispatch(Cluster *cluster, Self *self, Job *job) {
    cache_serve(self->sent[job->replica->index], job->request);
}

const Rule router_cache_aware = {
    STATE_WITH(PARAMETER(match_threshold), PARAMETER(balance_requests), PARAMETER(balance_ratio),
               PARAMETER(tree_tokens)),
    .create = create,
    .route = route,
    .on_dispatch = on_dispatch,
};
