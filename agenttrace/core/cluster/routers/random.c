/* Any replica, with equal chances. */
#include "cluster/routing.h"

static Replica *route(Cluster *cluster, Self *self, Job *job, Pool pool) {
    return pool.replicas[(int32_t)(random_share(cluster) * pool.count)];
}

const Rule router_random = {.route = route};
