/* GORGO (arXiv 2602.11688): the round trip, plus the uncached prefill, plus the queue's wait.
 *
 * Ours: times come from the cost model, and the queue's weight is 1. */
#include "cluster/routing.h"

struct Self {
    double queue_weight;
};

static double cost(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    double own_s = prefill_s(replica, cached_tokens(cluster, job, replica), job->input_tokens);
    return replica->network_delay_s + own_s + self->queue_weight * replica->prefill_s;
}

const Rule router_gorgo = {STATE_WITH(PARAMETER(queue_weight)), .cost = cost};
