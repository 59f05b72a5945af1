/* llm-d's default profile with its precise prefix scorer: a weighted sum of three shares. */
#include "cluster/routing.h"

struct Self {
    double prefix_weight, queue_weight, memory_weight;
    int32_t shortest, longest;
};

static double cost(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    double prefix = (double)cached_tokens(cluster, job, replica) / job->input_tokens;
    int32_t spread = self->longest - self->shortest;
    double queue = spread ? (double)(self->longest - replica->waiting_count) / spread : 1;
    return -(self->prefix_weight * prefix + self->queue_weight * queue +
             self->memory_weight * (1 - kv_usage(replica)));
}

static Replica *route(Cluster *cluster, Self *self, Job *job, Pool pool) {
    self->shortest = INT32_MAX, self->longest = 0;
    for (int32_t i = 0; i < pool.count; i++) {
        self->shortest = MIN(self->shortest, pool.replicas[i]->waiting_count);
        self->longest = MAX(self->longest, pool.replicas[i]->waiting_count);
    }
    return cheapest(cluster, self, job, pool, cost);
}

const Rule router_llm_d = {
    STATE_WITH(PARAMETER(prefix_weight), PARAMETER(queue_weight), PARAMETER(memory_weight)),
    .route = route,
};
