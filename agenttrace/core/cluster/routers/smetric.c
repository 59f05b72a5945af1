/* SMetric (arXiv 2607.08565): first turns are balanced, and later ones follow their cache unless
 * that replica is overloaded or has evicted most of the history.
 *
 * Ours: the hit threshold, and a mean load of at least 1. Left out: its later rule, which migrates
 * on a predicted miss of the SLO. */
#include "cluster/routing.h"

struct Self {
    double overload_ratio, hit_threshold;
};

static Replica *route(Cluster *cluster, Self *self, Job *job, Pool pool) {
    if (!job->thread->turns) return least_loaded(pool);
    Replica *cached = best_cached(cluster, job, pool);
    double history_tokens = MIN(job->thread->context_tokens, job->input_tokens);
    bool is_evicted = cached_tokens(cluster, job, cached) < self->hit_threshold * history_tokens;
    /* In a nearly idle cluster one request is many times the mean, and no overload. */
    bool is_overloaded = cached->requests > self->overload_ratio * fmax(1, mean_requests(pool));
    return is_evicted || is_overloaded ? least_loaded(pool) : cached;
}

const Rule router_smetric = {
    STATE_WITH(PARAMETER(overload_ratio), PARAMETER(hit_threshold)),
    .route = route,
};
