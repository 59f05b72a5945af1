/* PackServe (arXiv 2609.33224): of the replicas that have room, keep enough of the cache and would
 * meet the TPOT target, the one with the most requests, so that others can stand idle.
 *
 * The model of interference is ours, and no request is rejected. */
#include "cluster/routing.h"

/* The seconds of prefill that a replica was sent, fading over the window. */
typedef struct {
    double prefill_s, as_of_s;
} Recent;

struct Self {
    double recompute_share, window_s;
    double least_s, most_s; /* the job's prefill on its best replica, and with no cache at all */
    Recent *recent;
};

static void create(Cluster *cluster, Self *self) {
    ALLOCATE(cluster, self->recent, cluster->replica_count);
}

static double recent_prefill_s(const Cluster *cluster, const Self *self, const Replica *replica) {
    const Recent *recent = &self->recent[replica->index];
    return recent->prefill_s * exp((recent->as_of_s - cluster->now_s) / self->window_s);
}

static void on_dispatch(Cluster *cluster, Self *self, Job *job) {
    double prefill_s = recent_prefill_s(cluster, self, job->replica) + job->owed_s;
    self->recent[job->replica->index] = (Recent){prefill_s, cluster->now_s};
}

/* Decodes get the time that prefills leave: those that wait now, and more at the recent rate. */
static double cost(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    double own_s = own_prefill_s(cluster, job, replica);
    double stall_s = replica->requests ? (replica->prefill_s + own_s) / job->expected_output : 0;
    double decoding_share = 1 - recent_prefill_s(cluster, self, replica) / self->window_s;
    bool has_room = free_tokens(cluster, replica) >= job->input_tokens + job->expected_output;
    bool keeps_cache =
        own_s - self->least_s <= self->recompute_share * (self->most_s - self->least_s);
    bool is_fast = expected_tpot_s(job, replica) + stall_s <= cluster->slo_tpot_s * decoding_share;
    /* Among idle replicas the first is taken, or packing would wake each in turn. */
    double packing = -replica->requests + (double)replica->index / MAX_REPLICAS;
    return has_room && keeps_cache && is_fast ? packing : INFINITY;
}

static Replica *route(Cluster *cluster, Self *self, Job *job, Pool pool) {
    Replica *cached = best_cached(cluster, job, pool);
    self->least_s = own_prefill_s(cluster, job, cached);
    self->most_s = prefill_s(cached, 0, job->input_tokens);
    Replica *packed = cheapest(cluster, self, job, pool, cost);
    return packed ? packed : soonest(cluster, job, pool);
}

const Rule router_packserve = {
    STATE_WITH(PARAMETER(recompute_share), PARAMETER(window_s)),
    .create = create,
    .route = route,
    .on_dispatch = on_dispatch,
};
