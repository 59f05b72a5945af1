/* ConServe (arXiv 2606.01839): only a conversation's first turn is prefilled apart. It then goes to
 * the emptiest decoder, which serves every later turn whole. Nothing is predicted.
 *
 * How idle KV counts towards a decoder's load is ours. */
#include "cluster/routing.h"

static Replica *route(Cluster *cluster, Self *self, Job *job, Pool pool) {
    Replica *decoder = last_decoder(cluster, job);
    return decoder ? decoder : soonest(cluster, job, pool);
}

/* Conversations between turns occupy a decoder too, so its cached blocks count. */
static double cost(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    const Cache *cache = replica->cache;
    double idle_share =
        (double)(cache->cached_blocks - cache->pinned_blocks) / (double)cache->capacity_blocks;
    /* Once caches are full they all tie, and what is in use decides. */
    return 2 * kv_demand(replica) + idle_share;
}

static Replica *route_decode(Cluster *cluster, Self *self, Job *job, Pool decoders) {
    return cheapest(cluster, self, job, decoders, cost);
}

const Rule router_conserve = {.route = route, .route_decode = route_decode};
