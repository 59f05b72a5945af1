/* LMetric (arXiv 2603.15202): prefill tokens times requests. The new request counts in both. */
#include "cluster/routing.h"

static double cost(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    int32_t new_tokens = job->input_tokens - cached_tokens(cluster, job, replica);
    return (double)(replica->prefill_tokens + MAX(1, new_tokens)) * (replica->requests + 1);
}

const Rule router_lmetric = {.cost = cost};
