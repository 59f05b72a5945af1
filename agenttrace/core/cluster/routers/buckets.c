/* SGLang's session-aware buckets. The replicas are cut into three pools for short, middling and
 * long requests; within its pool a request tries its session's replica, then the best match, then
 * the least loaded.
 *
 * It is from SGLang's roadmap. The equal pools, and the lengths that part them, are ours. */
#include "cluster/routing.h"

enum { BUCKETS = 3 };

struct Self {
    double short_tokens, long_tokens, match_threshold;
    Replica **home;
};

static void create(Cluster *cluster, Self *self) {
    ALLOCATE(cluster, self->home, cluster->trace.sessions);
}

static Pool bucket_for(const Self *self, Pool pool, double tokens) {
    int32_t bucket = (tokens > self->short_tokens) + (tokens > self->long_tokens);
    int32_t first = bucket * pool.count / BUCKETS, end = (bucket + 1) * pool.count / BUCKETS;
    return (Pool){pool.replicas + first, MAX(1, end - first)};
}

/* A prefill replica's work is the uncached tokens; any other holds the whole sequence. */
static Replica *route(Cluster *cluster, Self *self, Job *job, Pool pool) {
    double tokens = job->input_tokens + job->expected_output;
    if (pool.replicas[0]->role == ROLE_PREFILL)
        tokens = job->input_tokens - cached_tokens(cluster, job, best_cached(cluster, job, pool));
    Pool bucket = bucket_for(self, pool, tokens);
    Replica **home = &self->home[job->session->index];
    if (if_in(bucket, *home)) return *home;
    Replica *cached = best_cached(cluster, job, bucket);
    bool matches = cached_tokens(cluster, job, cached) > self->match_threshold * job->input_tokens;
    return *home = matches ? cached : least_loaded(bucket);
}

static Replica *route_decode(Cluster *cluster, Self *self, Job *job, Pool decoders) {
    Pool bucket = bucket_for(self, decoders, job->input_tokens + job->expected_output);
    return if_in(bucket, job->thread->finished_on) ? job->thread->finished_on
                                                   : least_loaded(bucket);
}

const Rule router_buckets = {
    STATE_WITH(PARAMETER(short_tokens), PARAMETER(long_tokens), PARAMETER(match_threshold)),
    .create = create,
    .route = route,
    .route_decode = route_decode,
};
