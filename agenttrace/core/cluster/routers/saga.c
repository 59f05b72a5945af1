/* SAGA's router (arXiv 2605.00528): back to the replica with the cache unless that is too full.
 * A replica that is idle, or far less loaded, steals a request that has waited.
 *
 * Ours: load is the demand for KV. A stolen request leaves its KV, and moves at no cost. */
#include "cluster/routing.h"

struct Self {
    double load_limit, steal_after_s, steal_ratio;
};

static Replica *route(Cluster *cluster, Self *self, Job *job, Pool pool) {
    Replica *home = if_in(pool, job->thread->finished_on);
    bool is_cached = home && reachable_tokens(cluster, job, home);
    return is_cached && kv_demand(home) < self->load_limit ? home : emptiest(cluster, pool);
}

static void look_later(Cluster *cluster, Self *self, Job *job) {
    set_timer(cluster, ROUTER, cluster->now_s + self->steal_after_s, NULL);
}

static void on_timer(Cluster *cluster, Self *self, void *item) {
    Replica *victim = NULL, *thief = NULL;
    for (Replica *each = cluster->replicas; each < cluster->replicas + cluster->replica_count;
         each++) {
        if (each->role == ROLE_DECODE) continue;
        if (each->waiting_count && (!victim || each->requests > victim->requests)) victim = each;
        if (!thief || each->requests < thief->requests) thief = each;
    }
    /* A move must narrow the difference, or requests could be passed back and forth for ever. */
    if (!victim || victim->requests < thief->requests + 2) return;
    bool has_waited =
        cluster->now_s >= waiting_head(cluster, victim)->queued_s + self->steal_after_s;
    if (has_waited && victim->requests > self->steal_ratio * thief->requests)
        job_steal(cluster, victim, thief);
}

const Rule router_saga = {
    STATE_WITH(PARAMETER(load_limit), PARAMETER(steal_after_s), PARAMETER(steal_ratio)),
    .route = route,
    .on_dispatch = look_later,
    .on_end = look_later,
    .on_timer = on_timer,
};
