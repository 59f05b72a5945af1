/* Each replica in turn. */
#include "cluster/routing.h"

struct Self {
    int64_t turn;
};

static Replica *route(Cluster *cluster, Self *self, Job *job, Pool pool) {
    return pool.replicas[self->turn++ % pool.count];
}

const Rule router_round_robin = {STATE, .route = route};
