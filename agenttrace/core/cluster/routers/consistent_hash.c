/* A hash of the session, whatever the load.
 *
 * Rendezvous hashing stands in for a ring. */
#include "cluster/routing.h"

static Replica *route(Cluster *cluster, Self *self, Job *job, Pool pool) {
    return hashed(pool, mix_bits(cluster->seed) + (uint64_t)job->session->index, NULL);
}

const Rule router_consistent_hash = {.route = route};
