/* The better of two replicas drawn at random, by requests and a price on memory pressure.
 *
 * The score is ours: requests + memory_weight x u / (1 - u), for KV usage u. */
#include "cluster/routing.h"

struct Self {
    double memory_weight;
};

static double cost(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    double usage = fmin(kv_usage(replica), 0.99);
    return replica->requests + self->memory_weight * usage / (1 - usage);
}

static Replica *route(Cluster *cluster, Self *self, Job *job, Pool pool) {
    int32_t first = (int32_t)(random_share(cluster) * pool.count);
    int32_t second = (first + 1 + (int32_t)(random_share(cluster) * (pool.count - 1))) % pool.count;
    Replica *pair[] = {pool.replicas[first], pool.replicas[second]};
    return cheapest(cluster, self, job, (Pool){pair, 2}, cost);
}

const Rule router_p2c = {STATE_WITH(PARAMETER(memory_weight)), .route = route};
