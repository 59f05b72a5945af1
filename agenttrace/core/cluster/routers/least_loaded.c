/* The fewest requests, running and queued. */
#include "cluster/routing.h"

static Replica *route(Cluster *cluster, Self *self, Job *job, Pool pool) {
    return least_loaded(pool);
}

const Rule router_least_loaded = {.route = route};
