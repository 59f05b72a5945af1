/* A session stays where its first request went, which was the least loaded replica. With
 * min_tokens, shorter prompts go to the least loaded and bind nothing: Autellix's balancer. */
#include "cluster/routing.h"

struct Self {
    double min_tokens;
    Replica **home;
};

static void create(Cluster *cluster, Self *self) {
    ALLOCATE(cluster, self->home, cluster->trace.sessions);
}

static Replica *route(Cluster *cluster, Self *self, Job *job, Pool pool) {
    if (job->input_tokens <= self->min_tokens) return least_loaded(pool);
    Replica **home = &self->home[job->session->index];
    if (!if_in(pool, *home)) *home = least_loaded(pool);
    return *home;
}

const Rule router_sticky = {STATE_WITH(PARAMETER(min_tokens)), .create = create, .route = route};
