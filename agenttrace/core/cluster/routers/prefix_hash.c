/* SGLang's prefix_hash: a hash of the prompt's first tokens, with bounded load.
 *
 * Ours: whole blocks are hashed. */
#include "cluster/prefix_keys.h"
#include "cluster/routing.h"

struct Self {
    double prefix_tokens, load_factor;
    PrefixKeys keys;
};

static Replica *route(Cluster *cluster, Self *self, Job *job, Pool pool) {
    PrefixKey prefix = prefix_key(cluster, &self->keys, job, self->prefix_tokens);
    Replica *owner = hashed(pool, mix_bits(cluster->seed) + (uint64_t)prefix.key, NULL);
    Replica *idlest = least_loaded(pool);
    double bound = self->load_factor * (mean_requests(pool) + 1.0 / pool.count);
    return owner->requests > bound && idlest->requests <= bound ? idlest : owner;
}

const Rule router_prefix_hash = {
    STATE_WITH(PARAMETER(prefix_tokens), PARAMETER(load_factor)),
    .route = route,
};
